#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;
using testing::Not;

// `totals FILE` prints what pprof makes of a file: a sum for each sample type.
Result WithPprof(const std::string& script) {
  return Shell(R"(set -e; export HOME=$PWD
    totals() { go tool pprof -symbolize=none -raw $1 | awk -F: '/^Locations/ { exit }
      /^[ 0-9]+:/ { n = split($1, v, " "); for (i = 1; i <= n; i++) sum[i] += v[i] }
      END { for (i = 1; i <= n; i++) printf "%.0f\n", sum[i] }'; }
    ours() { file=$1; shift; for event; do
      pmuagent report $file --format folded --value $event | awk '{ sum += $NF } END { printf "%.0f\n", sum }'
    done; }
  )" + script);
}

TEST(Report, PprofShowsOurTotalsAndASavedProfileFoldsAsTheRunDid) {
  const Result result = WithPprof(R"(
    pmuagent -e '{cpu-clock,faults},faults' --map-entries 4 -o p.pb.gz -o 'run-{event}.folded' -- sh -c '
      workload many_stacks 300; workload alternate 20000; workload too_deep 50'
    totals p.pb.gz >theirs
    for event in cpu-clock faults faults#2; do awk '{ sum += $NF } END { printf "%.0f\n", sum }' run-$event.folded; done | diff - theirs
    mkdir both; cp p.pb.gz both/; zcat p.pb.gz >both/plain.pb
    pmuagent report p.pb.gz -o 'once-{event}.folded'; pmuagent report both -o 'twice-{event}.folded'
    for event in cpu-clock faults; do
      cmp run-$event.folded once-$event.folded
      awk '{ $NF = sprintf("%.0f", 2 * $NF); print }' run-$event.folded | cmp - twice-$event.folded
    done
    go tool pprof -top p.pb.gz; go tool pprof -tags p.pb.gz
    go tool pprof -proto -output merged.pb.gz p.pb.gz p.pb.gz
    totals merged.pb.gz >theirs; ours merged.pb.gz cpu-clock faults faults#2 | diff - theirs)");
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  for (const char* part :
       {"Type: cpu_clock", "[truncated]", " comm: ", " pid: ", " cpu: ", " cgroup: "})
    EXPECT_THAT(result.out, HasSubstr(part));
  EXPECT_THAT(result.err, HasSubstr("another tool has changed the samples"));
}

TEST(Report, TheFirstLineSaysHowTheEventsWereSampled) {
  for (const auto& [options, ending] :
       {std::pair{"-F 99 -e cpu-clock,sched:sched_switch", "`true`, sampled at 99 Hz\n"},
        {"-e faults/period=7/", "`true`, sampled every 7 events\n"},
        {"-c 7 -e cpu-clock/freq=250/", "`true`, sampled at 250 Hz\n"},
        {"-e '{faults/period=7/,cpu-clock}:S'", "`true`, sampled every 7 events\n"},
        {"-e cpu-clock,faults/period=7/", "`true`, sampled in several ways\n"},
        {"-e sched:sched_switch", "`true`\n"}}) {
    const Result result = Shell(absl::StrCat("pmuagent ", options, " -- true | head -n 1"));
    EXPECT_THAT(result.out, testing::EndsWith(ending)) << options << "\n" << result.err;
  }
}

TEST(Report, ShowsPprofsTotalsForWhatGoAndGperftoolsWrote) {
  const Result result = WithPprof(R"(
    go build -o go-app $SOURCES/self_profiling/main.go; ./go-app
    totals cpu.pprof >theirs; ours cpu.pprof samples cpu | diff - theirs
    totals heap.pprof >theirs; ours heap.pprof alloc_objects alloc_space inuse_objects inuse_space | diff - theirs
    LD_PRELOAD=libprofiler.so.0 CPUPROFILE=gperf.prof workload plain 500
    totals gperf.prof >theirs; ours gperf.prof samples cpu | diff - theirs
    totals heap.txt >theirs; ours heap.txt alloc_objects alloc_space inuse_objects inuse_space | diff - theirs
    totals block.txt >theirs; ours block.txt contentions delay | diff - theirs
    for name in goroutine threadcreate; do sed -n '1s/.* //p' $name.txt >theirs; ours $name.txt $name | diff - theirs; done
    LD_PRELOAD=libtcmalloc.so.4 HEAPPROFILE=gperf ls / >listing
    totals gperf.0001.heap >theirs; ours gperf.0001.heap alloc_objects alloc_space inuse_objects inuse_space | diff - theirs
    pmuagent report --format folded --value alloc_space heap.txt
    pmuagent report --format folded cpu.pprof gperf.prof)");
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_THAT(result.out, HasSubstr("go-app;runtime.main;main.main;main.allocate"));
  EXPECT_THAT(result.out, HasSubstr("[unnamed];runtime.main;main.main;main.allocate "));
  EXPECT_THAT(result.out, ContainsRegex("workload;_start;[^\n]*;plain;spin [0-9]+0000000\n"));
}

TEST(Report, FiltersByTimeAndComparesWithoutPrivilege) {
  const Result result =
      Shell(R"sh(set -e; chmod a+rx .. .; cp "$(command -v pmuagent)" .; mkdir spool
    pmuagent -e cpu-clock -o spool/1.pb.gz -- workload plain 300; between=$(date +%FT%T.%N%:z)
    pmuagent -e cpu-clock -o spool/2.pb.gz -- workload signalled 300; chmod -R a+rX .
    report() { setpriv --reuid 65534 ./pmuagent report spool "$@"; }
    report --since "$between" --format folded >later; grep -q signalled later; grep -c ';plain' later || true
    report --since "$between" --base-until "$between" --rows 0; report --header; report --until 1h)sh");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.out, testing::StartsWith("0\n"));
  EXPECT_THAT(result.out, ContainsRegex(" -100.0% +plain\n"));
  EXPECT_THAT(result.out, ContainsRegex(" new +signalled\n"));
  EXPECT_THAT(
      result.out,
      ContainsRegex("kernel: Linux.*cpu model: .*software pmu capabilities: not available"));
  EXPECT_THAT(result.err, HasSubstr("no profile is from that time"));
}

TEST(Report, PartsAFolderAtTheEndOfTheBaseAndNamesAnOverlap) {
  const Result result = Shell(R"sh(mkdir all
    pmuagent -e cpu-clock -o all/1.pb.gz -- workload plain 200 2>log; between=$(date +%FT%T.%N%:z)
    pmuagent -e cpu-clock -o all/2.pb.gz -- workload signalled 200 2>log
    pmuagent report all --base-until "$between" --until "$(date +%FT%T.%N%:z)" --rows 0 2>&1
    pmuagent report all --base all/1.pb.gz >out; pmuagent report all/2.pb.gz --base all/* >out)sh");
  EXPECT_THAT(result.out, ContainsRegex(" -100.0% +plain\n"));
  EXPECT_THAT(result.out, Not(HasSubstr("both sides")));
  EXPECT_THAT(result.err, ContainsRegex("on both sides.*the base is only all/1.pb.gz"));
}

TEST(Report, ReplacesAnInputOnlyWithAProfileThatHasAllOfIt) {
  for (const char* arguments :
       {"a.pb.gz --comm none -o a.pb.gz", "a.pb.gz b.pb.gz --query run=2 -o a.pb.gz",
        "a.pb.gz b.pb.gz --since $between -o a.pb.gz", ". --since $between -o a.pb.gz",
        "--base faults.folded now.folded -o faults.folded", "perf.txt -o perf.txt",
        "faults.folded b.pb.gz --comm true -o '{event}.folded'"}) {
    const Result result =
        Shell(absl::StrCat(R"sh(set -e; exec 3>&2 2>/dev/null
      pmuagent -e faults -c 1 -o a.pb.gz -o faults.folded -- env true; between=$(date +%FT%T.%N%:z)
      pmuagent -e faults -c 1 -r 2 -o b.pb.gz -o now.folded -- true
      printf 'app 7 9.500000: 5 cycles:\n\t115c main+0x4 (/app)\n' >perf.txt; cksum *.* >sums
      pmuagent report )sh",
                           arguments, " 2>&3 || echo $?; cksum *.* | diff sums -"));
    EXPECT_EQ(result.out, "2\n") << arguments;
    EXPECT_THAT(result.err, HasSubstr("would replace the input")) << arguments;
  }
  const Result merged = Shell(R"(echo 'a;f 1' >a.folded; echo 'a;f 2' >b.folded
    pmuagent report a.folded b.folded -o a.folded; cat a.folded)");
  EXPECT_EQ(merged.out, "a;f 3\n");
}

TEST(Report, FiltersThreadsByTheirOwnNamesBeforeItMergesThem) {
  const Result result = Shell(R"(printf 'io-1;f 1\nio-2;f 2\nio;f 4\n' >p.folded
    pmuagent report p.folded --comm 'io-*' --merge-threads --format folded
    pmuagent report p.folded --sort srcline >out)");
  EXPECT_EQ(result.out, "io;f 3\n");
  EXPECT_THAT(result.err, HasSubstr("no source lines"));
}

TEST(Report, DebuginfodNamesWhatWasRecordedStripped) {
  const Result result = Shell(R"(set -e; mkdir -p server/buildid/abcdef01
    cc -O2 -g -Wl,--build-id=0xabcdef01 -o server/buildid/abcdef01/debuginfo "$SOURCES/lives.c"
    strip -o a server/buildid/abcdef01/debuginfo; pmuagent -e cpu-clock:u -o p.pb.gz -- ./a spin 200
    export DEBUGINFOD_URLS=file://$PWD/server DEBUGINFOD_CACHE_PATH=$PWD/cache
    pmuagent report p.pb.gz --format folded >&2; pmuagent report p.pb.gz --debuginfod --format folded)");
  EXPECT_THAT(result.err, Not(HasSubstr(";main;work")));
  EXPECT_THAT(result.out, HasSubstr(";main;work"));
}

TEST(Report, ADamagedWindowIsLeftOutWithAWarning) {
  const Result result = Shell(R"(set -e
    pmuagent daemon --spool spool --interval 200ms -F 199 -e cpu-clock -- workload plain 500
    pmuagent report spool --format folded >whole; test -s whole
    echo damaged >spool/20200101T000000.000000Z.pb.gz
    pmuagent report spool --format folded | cmp - whole)");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("damaged and left out: 1; cannot read spool/2020"));
}

TEST(Report, ComparesRunsOfACommandInTotalsAndWindowsPerSecond) {
  const Result result = Shell(R"(set -e; mkdir one two
    for name in one/a two/a two/b; do pmuagent -e faults -c 1 -o $name.pb.gz -- data places; done
    pmuagent daemon -e faults --spool spool -- data places
    report() { pmuagent report --format json "$@"; }
    echo [; report --base one two; echo ,; report --base one two --per ' Second'
    echo ,; report --base spool spool; echo ])");
  ASSERT_EQ(result.status, 0) << result.err;
  const json reports = json::parse(result.out);
  for (const char* side : {"base", "now"})
    EXPECT_NEAR(reports[0]["comparison"]["total"]["self"]["faults"][side].get<double>(), 1750, 100);
  EXPECT_EQ(reports[0]["comparison"]["per_second"], false);
  EXPECT_EQ(reports[1]["comparison"]["per_second"], true);
  EXPECT_EQ(reports[2]["comparison"]["per_second"], true);
}

TEST(Report, AMetricHasOneFormulaOnBothSidesOrAWarning) {
  const Result result = Shell(R"(set -e
    for factor in 2 3; do pmuagent -M "m=$factor*faults/faults" -o $factor.pb.gz -- data places; done
    pmuagent report --base 2.pb.gz 3.pb.gz >out
    pmuagent report --base 2.pb.gz 3.pb.gz -M 'm=7*faults/faults' 2>&1)");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("m has another formula in the base"));
  EXPECT_THAT(result.out, Not(HasSubstr("another formula")));
  EXPECT_THAT(result.out, ContainsRegex(" 7[.0]* +7[.0]* "));
}

TEST(Report, ADebugFileThatCameAfterTheRecordingGivesNames) {
  const Result result =
      Shell(R"sh(set -e; objcopy --only-keep-debug "$(command -v workload)" app.debug
    objcopy --strip-all --add-gnu-debuglink=app.debug "$(command -v workload)" app; mv app.debug later
    pmuagent -e cpu-clock -o p.pb.gz -- ./app plain 100; pmuagent report p.pb.gz --format folded >&2
    mv later app.debug; pmuagent report p.pb.gz p.pb.gz --format folded)sh");
  EXPECT_THAT(result.err, Not(HasSubstr(";plain;")));
  EXPECT_THAT(result.out, HasSubstr(";main;plain;spin"));
  EXPECT_THAT(result.out, Not(ContainsRegex("\\[app\\+[^\n]*;\\[app\\+")));
}

TEST(Report, ADebugFileBesideTheBinaryGivesLines) {
  const Result result = Shell(R"sh(set -e
    objcopy --only-keep-debug "$(command -v workload)" app.debug
    objcopy --strip-all --add-gnu-debuglink=app.debug "$(command -v workload)" app; mv app.debug later
    pmuagent -e cpu-clock -o p.pb.gz -- ./app plain 100
    mv later app.debug; pmuagent report p.pb.gz --sort srcline)sh");
  EXPECT_THAT(result.out, HasSubstr(" workload.c:")) << result.err;
}

TEST(Report, FunctionsOfFilesWithOneBaseNameStayApart) {
  const Result result = Shell(R"sh(set -e; mkdir a b
    printf 'def work():\n  for i in range(3000000): pass\n' | tee a/util.py >b/util.py
    pmuagent -e cpu-clock --format folded -- python3 -c 'import a.util, b.util; a.util.work(); b.util.work()' >&2
    for name in a b; do pmuagent -e cpu-clock -o $name.pb.gz -- python3 -c "import $name.util as u; u.work()"; done
    pmuagent report a.pb.gz b.pb.gz --format folded)sh");
  for (const std::string& folded : {result.err, result.out}) {
    EXPECT_THAT(folded, HasSubstr(";work (a/util.py)"));
    EXPECT_THAT(folded, HasSubstr(";work (b/util.py)"));
  }
}

// A comparison ranks rows by their change, which here is noise, so the test asks for all of them.
TEST(Report, FunctionsOfOneNameInOneFileStayApartExceptInAComparison) {
  const Result result = Shell(R"sh(set -e
    printf 'def work():\n  for i in range(3000000): pass\nwork()\n' >one
    cat one one >app.py; pmuagent -e cpu-clock -o old.pb.gz -- python3 app.py
    cat one one | sed '1i #' >app.py; pmuagent -e cpu-clock -o new.pb.gz -- python3 app.py
    pmuagent report old.pb.gz --format folded; pmuagent report --base old.pb.gz new.pb.gz --rows 0 >&2)sh");
  EXPECT_THAT(result.out, HasSubstr(";work (app.py:1)"));
  EXPECT_THAT(result.out, HasSubstr(";work (app.py:4)"));
  EXPECT_THAT(result.out, Not(HasSubstr(";work (app.py)")));
  EXPECT_THAT(result.err, HasSubstr(" work (app.py)\n"));
  EXPECT_THAT(result.err, Not(HasSubstr("app.py:")));
}

TEST(Report, AnAnnotationLeavesATerminalRoomForTheCode) {
  const Result result = Shell(R"sh(set -e
    pmuagent -e cpu-clock,faults,cs --off-cpu -o a.pb.gz -- workload plain 200
    script -qc 'stty cols 80; pmuagent report a.pb.gz --annotate spin' /dev/null)sh");
  const size_t heading = result.out.find("source\r\n");
  ASSERT_NE(heading, std::string::npos) << result.out;
  EXPECT_LE(heading - result.out.rfind('\n', heading), 40);
  EXPECT_THAT(result.out, HasSubstr("for (int i = 0; i < 20000; i++) sink = i;"));
}

TEST(Report, ATimeFilterReadsNoOtherWindowOfASpool) {
  const Result result = Shell(R"(
    pmuagent daemon --spool spool --interval 200ms -F 199 -e cpu-clock -- workload plain 500
    old=spool/20200101T000000.000000Z.pb.gz; echo damaged >$old; touch -d 2020-01-01T00:01:00Z $old
    pmuagent report spool --since 10m --format folded >recent; printf $?
    pmuagent report spool --until 2020-01-01T00:00:30Z; printf $?
    touch $old; pmuagent report spool --since 10m --strict; printf $?
    rm $old; pmuagent report spool --format folded | cmp - recent; printf $?)");
  EXPECT_EQ(result.out, "0220");
  EXPECT_THAT(result.err, ContainsRegex("cannot read spool/2020.*cannot read spool/2020"));
}

TEST(Report, ABadFileIsRefusedByNameAndNothingIsWritten) {
  const Result result =
      Shell(R"(mkdir in; cp $SOURCES/../fixtures/profiles/version-1.pb.gz in/a.pb.gz
    head -c 900 in/a.pb.gz >in/b.pb.gz; truncate -s 9G huge.pprof
    for input in in huge.pprof /dev/zero absent; do pmuagent report $input -o out.txt; echo $?; done; ls)");
  EXPECT_EQ(result.out, "2\n2\n2\n2\nhuge.pprof\nin\n");
  EXPECT_THAT(result.err, HasSubstr("in/b.pb.gz: it is cut short"));
  EXPECT_THAT(result.err, HasSubstr("huge.pprof: it is larger than the limit"));
}

TEST(Report, ARunOnATerminalIsSaved) {
  const Result result = Shell(R"(pmuagent -- true >/dev/null; ls
    for mode in plain signalled; do script -qc "pmuagent --arguments -- workload $mode 200" /dev/null >/dev/null; done
    ls; pmuagent report --arguments --sort cgroup,symbol; pmuagent report --arguments pmuagent.pb.gz.old)");
  EXPECT_THAT(
      result.out,
      ContainsRegex("^pmuagent.pb.gz\npmuagent.pb.gz.old\n.*`workload signalled.*`workload plain"));
}

// The loop is long because a fault can take 10 µs where a hypervisor has to supply the page.
constexpr char kTouch[] = R"(set -e; cat >touch.c <<'END'
#include <stdlib.h>
__attribute__((noinline)) void touch(volatile char* pages) {
  for (long page = 0; page < 5000; page++) {
    pages[page * 4096] = 1;
    for (volatile int turn = 0; turn < 200000; turn++);
  }
}
int prctl(int, ...);
int main(void) { prctl(41, 1, 0, 0, 0); touch(malloc(5000 * 4096L)); return 0; }
END
  record() { gcc -w -O1 -g touch.c -o touch; pmuagent -e '{cpu-clock,faults}' -o p.pb.gz -- ./touch; }
  annotate() { pmuagent report p.pb.gz --annotate touch "$@"; }
)";

TEST(Annotation, PutsEachEventOnItsOwnLineAndInstruction) {
  const Result result = Shell(absl::StrCat(kTouch, R"(record; annotate
    objdump -d touch | sed -nE 's/^ *([0-9a-f]+):.*movb +\$0x1,.*/\1/p' >store
    annotate | grep -E "(99|100)\.[0-9]+% .* $(cat store) +movb" >/dev/null
    mv touch moved; annotate; annotate --binary moved | grep -c movb)"));
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_THAT(result.out, ContainsRegex("(99|100)\\.[0-9]+% [^\n%]* touch.c:4 +pages\\[page"));
  EXPECT_THAT(result.out,
              ContainsRegex("\n *[6-9][0-9]\\.[0-9]+% [^\n]* touch.c:5 +for \\(volatile"));
  EXPECT_THAT(result.out, ContainsRegex("touch.c:4.*No disassembly.*--binary\n.*1\n$"));
}

TEST(Annotation, TakesNoLibrarysFileForOneOfTheSameNameInTheSourceFolder) {
  const Result result = Shell(absl::StrCat(kTouch, R"(mkdir app library
    echo 'static inline void delay(void) { for (volatile int turn = 0; turn < 200000; turn++); }' >library/a.h
    echo WRONG >app/a.h; sed -e 's/for (volatile.*/delay();/' -e '1a #include <a.h>' touch.c >app/touch.c
    gcc -w -O1 -g -I"$PWD/library" "$PWD/app/touch.c" -o touch; pmuagent -e cpu-clock -o p.pb.gz -- ./touch
    mv app moved; annotate --source-dir moved)"));
  EXPECT_THAT(result.out, HasSubstr("a.h:1 in delay: static inline void delay"));
  EXPECT_THAT(result.out, ContainsRegex("touch.c:5 +pages\\[page"));
  EXPECT_THAT(result.out, Not(HasSubstr("WRONG")));
}

TEST(Annotation, ReadsNoFileButSourceAndNoOtherBuild) {
  const Result result =
      Shell(absl::StrCat(kTouch, R"(yes SECRET | head -20 >secret; ln -s secret link.c
    sed -i '1a #line 1 "link.c"' touch.c; record; annotate
    sed -i s/4096/8192/g touch.c; gcc -w -O1 -g touch.c -o touch; annotate)"));
  EXPECT_THAT(result.out, ContainsRegex("link.c is not shown.*No disassembly"));
  EXPECT_THAT(result.out, Not(HasSubstr("SECRET")));
}

}  // namespace
}  // namespace pmuagent::live

// With no option given, a run harms nothing, loses nothing and gives nothing away.
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;
using testing::Not;

// Prints the names of the files that have the word.
constexpr char kHaving[] =
    "having() { word=$1; shift; for f; do zcat -f $f | grep -q -a -e $word && echo $f; done; true; "
    "}\n";

TEST(Ending, ACommandIsToldOfAndWhatHasDetachedItselfStays) {
  const Result result = Shell(R"sh(pmuagent -e cpu-clock -d 1 -o out.txt -- sh -c '
      sleep 100 & echo $! >child; setsid sleep 100 & echo $! >session; (sleep 100 & echo $! >orphan); wait'
    while grep -qs sleeping /proc/$(cat child)/status; do sleep 0.01; done
    for f in child session orphan; do grep -qs sleeping /proc/$(cat $f)/status && echo $f; done)sh");
  EXPECT_EQ(result.out, "session\norphan\n");
  EXPECT_THAT(result.err, HasSubstr("before sh has, so that is sent SIGTERM"));
}

TEST(Ending, NoSignalThatCanBeCaughtLosesTheProfile) {
  for (const char* signal : {"HUP", "QUIT", "USR1", "USR2", "PIPE"}) {
    const Result result = Shell(absl::StrCat(
        "env --default-signal pmuagent -e cpu-clock -- sh -c 'workload plain 100; kill -", signal,
        " $PPID; sleep 0.3'"));
    EXPECT_EQ(result.status, 0) << signal;
    EXPECT_THAT(result.out, HasSubstr("spin")) << signal;
  }
  EXPECT_EQ(Shell("pmuagent -e cpu-clock -o a.pb.gz -- workload plain 100 2>&1 | true; ls").out,
            "a.pb.gz\n");
}

TEST(Ending, IntervalsEndWithTheirReader) {
  EXPECT_EQ(Shell("sleep 100 & (timeout 60 pmuagent stat -I 10ms -p $!; echo $? >status) | true; "
                  "cat status")
                .out,
            "141\n");
}

TEST(Privacy, ArgumentsAreInNoOutputUnlessAskedFor) {
  const Result result = Shell(absl::StrCat(kHaving, R"sh(
    all='-o a.pb.gz -o a.html -o a.svg -o a.json -o a.txt -o a.speedscope.json -o a.firefox.json'
    run='sh -c "workload plain 50" --password=swordfish'
    eval "pmuagent -e cpu-clock $all -- $run; pmuagent stat -o a.stat.json -- $run
      pmuagent daemon -e cpu-clock --spool spool -- $run
      pmuagent -e cpu-clock --arguments -o asked.pb.gz -- $run
      perf record -q -N -e cpu-clock -o perf.data -- $run" >log 2>&1
    pmuagent report asked.pb.gz -o again.html -o again.pb.gz; pmuagent report perf.data -o perf.txt
    pmuagent report asked.pb.gz --arguments -o asked.txt
    having swordfish a.* log spool/* again.* perf.txt asked.*; head -1 a.txt)sh"));
  EXPECT_THAT(result.out, ContainsRegex("^asked.pb.gz\nasked.txt\n[0-9.]+ s of `sh`,"))
      << result.err;
}

TEST(Privacy, AScriptsUrlLosesItsSecrets) {
  const Result result = Shell(absl::StrCat(kHaving, R"sh(cat >app.js <<'END'
const code = 'function spin() { for (const end = Date.now() + 400; Date.now() < end;); } spin(); // swordfish';
require('vm').runInThisContext(code, {filename: 'https://me:swordfish@example.com/lib.js?token=a/swordfish'});
import('data:text/javascript,' + code).then(() => setTimeout(() => {}, 300));
END
    pmuagent -e cpu-clock -o a.pb.gz -o a.folded -- node app.js
    having swordfish a.*; grep -o 'spin ([^)]*)' a.folded | sort -u)sh"));
  EXPECT_EQ(result.out, "spin (data:text)\nspin (lib.js)\n") << result.err;
}

TEST(Privacy, AnotherUsersPrivateFoldersAreNotNamed) {
  const Result result =
      Shell(absl::StrCat(kHaving, R"sh(cp $(command -v workload) .; mount -t tmpfs none /home
    mkdir -p /home/other/merger; cp workload /home/other/merger; chown -R 1234 /home/other; chmod 750 /home/other
    /home/other/merger/workload plain 100000 & once_busy $!
    record="pmuagent -e cpu-clock -F 999 -p $! -d 0.3"
    $record -o a.pb.gz -o a.html -o a.folded; $record --source -o asked.pb.gz
    SUDO_UID=1234 SUDO_GID=1234 $record -o own.pb.gz; kill $!; pmuagent report asked.pb.gz -o a.again.pb.gz
    having merger a.* asked.pb.gz own.pb.gz; having spin a.folded)sh"));
  EXPECT_EQ(result.out, "asked.pb.gz\nown.pb.gz\na.folded\n") << result.err;
}

TEST(Privacy, AFileThatIsReplacedStaysPrivateAndIsNotCutByAFilter) {
  const Result result = Shell(R"sh(umask 022; touch a.pb.gz; chmod 600 a.pb.gz
    pmuagent -e cpu-clock -o a.pb.gz -- workload plain 50; stat -c %a a.pb.gz
    pmuagent report a.pb.gz --comm other -o a.pb.gz; echo $?)sh");
  EXPECT_EQ(result.out, "600\n2\n") << result.err;
}

TEST(EmptyValues, AreRefusedWhereTheyWouldLiftALimit) {
  for (const char* arguments :
       {"--run-as '' -- true", "report --comm ''", "report --cgroup ' '", "report --focus ''",
        "report --query ''", "report --pyroscope ''"}) {
    const Result result = Shell(absl::StrCat("pmuagent ", arguments));
    EXPECT_EQ(result.status, 2) << arguments;
    EXPECT_THAT(result.err, HasSubstr("is empty")) << arguments;
  }
}

TEST(Repeats, AreOneProfileWithEachRunsCountAndAnOddRunIsLeftOut) {
  const Recording run(
      R"sh(echo 0 >n; pmuagent -r 5 -e syscalls:sys_enter_getppid -o a.pb.gz -- sh -c '
      read n <n; echo $((n + 1)) >n; [ $n -lt 3 ] && exec traced ask_parent $((100 * n + 100))' >&2; echo "status $?" >&2
    pmuagent report a.pb.gz --focus ask_parent --format json)sh");
  EXPECT_EQ(run["spread"]["events"]["syscalls:sys_enter_getppid"]["values"], json({100, 200, 300}));
  EXPECT_THAT(run.result.err,
              ContainsRegex("run 4 of COMMAND ended with status 1 and not 0.*status 1\n"));
}

TEST(Repeats, EachCommandStartsWithTheSignalsAndLimitsThatWeWereGiven) {
  const Result result = Shell(
      R"sh(ulimit -S -n 500; look='grep -h -e SigBlk -e files /proc/self/status /proc/self/limits'
    $look >expected; $look >>expected; pmuagent -r 2 -e faults -o a.txt -- $look | diff - expected)sh");
  EXPECT_EQ(result.status, 0) << result.out;
}

TEST(Rows, SayHowManyThreadsTheyHave) {
  const Recording run(R"sh(cat >app.py <<'END'
import threading, time
for _ in range(10): threading.Thread(target=time.sleep, args=(0.3,)).start()
END
    pmuagent -e cpu-clock --off-cpu --sort comm -o a.json -o a.txt -- python3 app.py; cat a.txt >&2; cat a.json)sh");
  EXPECT_EQ(run["rows"][0]["threads"], 11);
  EXPECT_THAT(run.result.err, ContainsRegex("threads +comm\n[^\n]* 11  python3\n"));
}

TEST(Rows, KeepFilesOfOneNameApartAndFindThemFromAnywhere) {
  const Result result = Shell(R"sh(chmod a+rx . ..; mkdir a b
    for f in a b; do echo "void $f(void) { for (volatile long step = 0; step < 50000000; step++) {} }" >$f/util.c; done
    echo 'void a(void), b(void); int main(void) { a(), b(); }' >main.c; gcc -O1 -g a/util.c b/util.c main.c -o app
    pmuagent -e cpu-clock -o a.pb.gz -- ./app; saved=$PWD/a.pb.gz; cd /
    pmuagent report $saved --sort srcline | grep -o '[^ ]*util.c:1' | sort
    pmuagent report $saved --annotate b | grep -o -m1 'void b(void)')sh");
  EXPECT_EQ(result.out, "a/util.c:1\nb/util.c:1\nvoid b(void)\n") << result.err;
}

TEST(Rows, NameAllOfALargeArray) {
  const Recording run(R"sh(echo 'char table[900 << 20]; int main(void) {
      for (long i = 1; i < 900; i += 4) ((volatile char*)table)[i << 20] = 1; }' >app.c
    gcc -O1 app.c -o app; pmuagent -e faults -c 1 --data --sort data --format json -- ./app)sh");
  EXPECT_EQ(run["rows"][0]["keys"]["data"], "table");
  EXPECT_EQ(run["rows"][0]["values"]["faults"], 225);
}

TEST(Allocations, LiveIsExactForAGrowingBufferAndOneLeakAmongMany) {
  const Recording run(R"sh(cat >app.c <<'END'
#include <stdlib.h>
void* volatile kept;
__attribute__((noipa)) void grows(void) { for (int i = 1; i <= 5000; i++) kept = realloc(kept, i * 400); }
__attribute__((noipa)) void leaks(void) { kept = malloc(48); }
int main(void) { grows(); for (int i = 0; i < 9000; i++) if (i == 8000) leaks(); else kept = malloc(48), free(kept); }
END
    gcc -O1 app.c -o app; pmuagent --allocations -e cpu-clock -o a.json -o a.txt -- ./app; cat a.txt >&2; cat a.json)sh");
  EXPECT_EQ(run.WholeWith("live", ";grows;"), 2e6);
  EXPECT_EQ(run.WholeWith("live", ";leaks;"), 48);
  EXPECT_THAT(run.result.err, HasSubstr("of live (malloc's heap only)"));
  EXPECT_THAT(run.result.err, Not(HasSubstr("heap of its own")));
}

TEST(Allocations, BeyondTheTableSmallBlocksAreSampledFairlyAndLargeOnesKept) {
  const Recording run(R"sh(cat >app.c <<'END'
#include <stdlib.h>
void* volatile kept;
__attribute__((noipa)) void fills(void) { for (int i = 0; i < 262144; i++) kept = malloc(8); }
__attribute__((noipa)) void small(void) { for (int i = 0; i < 40000; i++) kept = malloc(16); }
__attribute__((noipa)) void large(void) { kept = malloc(100000); }
int main(void) { fills(), small(), large(); }
END
    gcc -O1 -fno-optimize-sibling-calls app.c -o app; pmuagent --allocations -e faults --format json -- ./app)sh");
  EXPECT_NEAR(run.WholeWith("live", ";small;") / 640000, 1, 0.05);
  EXPECT_EQ(run.WholeWith("live", ";large;"), 100000);
}

TEST(Allocations, OfARuntimeSayThatItsOwnHeapIsLeftOut) {
  const Result result =
      Shell("pmuagent --allocations -e cpu-clock -- python3 -c 'sum(range(3000000))'");
  EXPECT_THAT(result.err, HasSubstr("keeps its objects in a heap of its own"));
}

}  // namespace
}  // namespace pmuagent::live

// Files that perf records here, against what `perf script` finds in them.
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

// `compare FILE` fails unless we find perf's samples and sums of periods.
Result WithPerf(const std::string& script) {
  return Shell(R"sh(set -e; export HOME=$PWD
    ours() { pmuagent report $1 --format json | python3 -c 'if True:
      import json, sys
      for event in json.load(sys.stdin)["events"]:
        if event["samples"]: print(event["name"] + ":", event["samples"], event["attributed"])' | sort; }
    compare() {
      perf script -i $1 -G -F period,event |
        awk '{ n[$2]++; sum[$2] += $1 } END { for (e in n) printf "%s %d %.0f\n", e, n[e], sum[e] }' | sort >theirs
      test -s theirs; ours $1 | diff - theirs; cat $1 | ours - | diff - theirs
      perf script -i $1 -F +period >text; ours text | diff - theirs; }
  )sh" + script);
}

// perf takes a second to end its thread for BPF's events, whose records the other tests have.
TEST(PerfData, HasPerfsTotalsInEveryForm) {
  for (const char* options :
       {"-e cpu-clock", "-e cpu-clock,page-faults -g", "-e '{cpu-clock,page-faults}:S'",
        "-e cpu-clock,page-faults -z", "-e page-faults -c 7 -d --sample-cpu --all-cgroups",
        "-e cpu-clock --call-graph dwarf,4096 -z", "-e sched:sched_switch,page-faults -c 1"}) {
    for (const char* output : {"-o data >&2", "-o - >data"}) {
      const Result result = WithPerf(
          absl::StrCat("perf record -q -N --no-bpf-event ", options, " ", output,
                       " -- sh -c 'workload alternate 3000; workload doze 20' && compare data"));
      EXPECT_EQ(result.status, 0) << options << " " << output << "\n" << result.out << result.err;
    }
  }
}

TEST(PerfData, TheFirstLineSaysHowAllEventsWereSampled) {
  const Result result = WithPerf(R"(for events in cpu-clock,faults cpu-clock,faults/period=7/; do
      perf record -q -N -F 99 -e $events -o data -- workload plain 50
      pmuagent report data | grep -m 1 -o ', sampled .*'
    done)");
  EXPECT_EQ(result.out, ", sampled at 99 Hz\n, sampled in several ways\n") << result.err;
}

TEST(PerfData, RunsOfACommandAreComparedInTotalsAndAProcessPerSecond) {
  const Result result = WithPerf(R"(mkdir runs; record() { perf record -q -N -e cpu-clock "$@"; }
    for ms in 50 100; do record -o runs/$ms.perf.data -- workload plain $ms; done
    workload plain 99000 & record -o attached -p $! -- sleep 0.2; kill $!
    pmuagent report --base runs runs/100.perf.data; pmuagent report --base attached attached >&2
    perf stat record -e page-faults -o counts -- true; pmuagent report counts)");
  EXPECT_THAT(result.out, HasSubstr("Counts are for one run"));
  EXPECT_THAT(result.err, HasSubstr("Counts are per second"));
  EXPECT_THAT(result.err, HasSubstr("read it with `perf stat report`"));
}

TEST(PerfData, StackCopiesGoThroughOurUnwinder) {
  const Recording run(R"(perf record -q -N -e cpu-clock --call-graph dwarf -o data -- \
      sh -c 'workload children 200; workload signalled 200' && pmuagent report data --format json)");
  EXPECT_GT(run.ShareWith("cpu-clock", ";main;plain;spin;"), 0.3);
  EXPECT_GT(run.ShareWith("cpu-clock", ";handler;spin;"), 0.3);
  EXPECT_GT(run.WholeWith("cpu-clock", ";_start;") / run.Book("cpu-clock", "attributed"), 0.8);
}

TEST(PerfData, StacksAreWholeInMoreBinariesThanMayBeOpen) {
  const Result result = WithPerf(R"sh(cp "$(command -v workload)" app; ulimit -n 1024
    for i in $(seq 1100); do ln app app$i; done
    perf record -q -N -m 32M -e syscalls:sys_enter_exit_group --call-graph dwarf,1024 -o data -- \
      sh -c 'for i in $(seq 1100); do ./app$i plain 0; done' >/dev/null
    pmuagent report data --format folded | grep -c '^app[0-9]*;_start;')sh");
  EXPECT_EQ(result.out, "1100\n") << result.err;
}

TEST(PerfData, KernelFramesAndVariablesHaveTheirNames) {
  const Result result = WithPerf(R"(
    perf record -q -N -e cpu-clock -g -o kernel -- workload user_and_kernel 200
    pmuagent report kernel --format folded
    perf record -q -N -e page-faults -c 1 -d -o faults -- data places
    pmuagent report faults --sort data)");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr(";vfs_read_[k];"));
  EXPECT_THAT(result.out, ContainsRegex(" 600 +big_table\n"));
}

TEST(PerfData, AnotherBuildAtTheSamePathGivesNoNames) {
  const Result result = WithPerf(R"sh(cp "$(command -v workload)" app
    perf record -q -N -e cpu-clock -o data -- ./app plain 200
    cp "$(command -v traced)" app; pmuagent report data --format folded)sh");
  EXPECT_THAT(result.out, HasSubstr("app;[app+0x"));
  EXPECT_THAT(result.err, ContainsRegex("the builds that ran are not here: [^\n]*/app"));
}

// The first build is kept under another name, so that the second cannot get its inode.
TEST(PerfData, OfTwoBuildsWithOnePathAndNoBuildIdTheOneThatIsHereHasNames) {
  const Result result = WithPerf(R"sh(for name in first second; do
      echo "int $name() { for (volatile int i = 0; i < 1e8; ++i); return 0; } int main() { return $name(); }" |
        cc -x c -Wl,--build-id=none - -o $name
    done
    perf record -q -N --no-bpf-event -e cpu-clock -o data -- sh -c 'ln first app; ./app; ln -f second app; ./app'
    pmuagent report data --format folded)sh");
  EXPECT_THAT(result.out, HasSubstr("app;second "));
  EXPECT_THAT(result.out, HasSubstr("app;[app+0x"));
}

TEST(PerfData, AGroupsMembersGiveMetrics) {
  const Recording run(R"(perf record -q -N -e '{cpu-clock,page-faults}:S' -o data -- \
      workload alternate 20000 >&2 && pmuagent report data -M faults_per_ms --format json)");
  EXPECT_DOUBLE_EQ(
      run["metrics"]["faults_per_ms"].get<double>(),
      run.Book("page-faults", "attributed") / (run.Book("cpu-clock", "attributed") / 1e6));
}

}  // namespace
}  // namespace pmuagent::live

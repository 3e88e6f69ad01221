// One process must not use up what the others need, and a shortage must pass with its cause.
#include "tests/live/lives.h"

namespace pmuagent::live {
namespace {

double ShareOfProgram(const Recording& run, const std::string& comm, const std::string& part) {
  return run.WholeWith("cpu-clock:u", part) /
         run.Sum("cpu-clock:u", [&](const json& stack, auto&) { return stack["comm"] == comm; });
}

TEST(Shortages, AProcessWithThousandsOfFilesLeavesRoomForOthers) {
  const Recording run = Script(
      "build a; build hog; build tiny -shared -fPIC -s\n"
      "record -F 2999 -- sh -c './hog many-files ./tiny 9000; ./a spin 400'");
  EXPECT_GE(ShareOfProgram(run, "a", ";main;a_work;"), 0.95);
  EXPECT_THAT(run.result.err, HasSubstr("some binaries have no names"));
}

// A stopped agent stands for one that is busy with the first rules of a run.
TEST(Shortages, ABurstOfFaultsBeforeAnyRulesLeavesRoomInTheRing) {
  const Recording run(R"(pmuagent --format json -F 19 -e faults -- sh -c '
      kill -STOP $PPID; workload deep_burst 20000; kill -CONT $PPID')");
  EXPECT_EQ(run["agent"]["samples_cut_for_lack_of_room"], 0);
  EXPECT_GT(run.WholeWith("faults", ";main;deep_burst;fault"), 20000 * 0.6);
}

TEST(Shortages, ALargePerfMapLeavesASmallerOneItsNames) {
  const Recording run = Script(R"(build big; build small
      lines() { seq $1 | awk '{ printf "%x 10 function_number_%d_of_many\n", 1073741824 + $1 * 16, $1 }'; }
      lines 1000000 >big.map; lines 80000 >small.map
      for name in big small; do echo "10000000 20 made_by_$name" >>$name.map; done
      echo 'cp $1.map /tmp/perf-$$.map; echo /tmp/perf-$$.map >>made; exec ./$1 jit' >start
      record -- sh -c 'sh start big; sh start small'; xargs rm <made)");
  EXPECT_GE(ShareOfProgram(run, "small", ";made_by_small;small_work;"), 0.9);
}

}  // namespace
}  // namespace pmuagent::live

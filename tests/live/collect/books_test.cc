#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// An emulated CPU would spend most of its time in the default rate's interrupts.
std::string Rate() { return InGuest() ? "-F 199 " : ""; }

TEST(Books, FaultsLandOnTheFunctionThatTakesThem) {
  for (const char* rate : {"-F 99", "-F 999"}) {
    const Recording run =
        Record(std::string(rate) + " -e '<cpu-clock,page-faults>' -- workload alternate 100000");
    EXPECT_GE(run.ShareWith("page-faults", ";main;alternate;fault;"), 0.99);
    EXPECT_NEAR(run.Book("page-faults", "attributed") / run.Truth(), 1, 0.05);
    EXPECT_EQ(run.Book("page-faults", "coverage"), 1);
  }
}

// Other processes' faults lengthen the period, so on a busy host the estimate is off by about 25
// faults either way. The bursts take 6,400.
TEST(Books, ShortBurstsKeepTheirTails) {
  const Recording run =
      Record("-F 99 -e faults,faults/period=1,name=every/ -- workload bursts 400");
  EXPECT_NEAR(run.Book("faults", "attributed") / run.Book("every", "attributed"), 1, 0.05);
}

TEST(Books, LeaderSamplingReadsMembersAtTheLeadersOverflow) {
  const Recording run =
      Record(Rate() + "-e '{cpu-clock,page-faults}:S' -- workload alternate 100000");
  EXPECT_LE(run.Book("page-faults", "samples"), run.Book("cpu-clock", "samples"));
  EXPECT_GT(run.ShareWith("page-faults", ";spin;"), 0.02);
}

TEST(Books, AFixedPeriodGivesThatManySamples) {
  const Recording run = Record("-e page-faults -c 100 -- workload alternate 30000");
  EXPECT_NEAR(run.Book("page-faults", "samples") / (run.Truth() / 100), 1, 0.05);
}

TEST(Books, ASleepingTaskIsNotChargedIdleTime) {
  const Recording run = Record(Rate() + "-e cpu-clock -- workload doze 500");
  EXPECT_NEAR(run.Book("cpu-clock", "attributed") / run.Truth(), 1, 0.2);
  EXPECT_GT(run.Book("cpu-clock", "total"), 5 * run.Truth());
}

TEST(Books, AClockKeepsToItsPrivilegeLevel) {
  const Recording run =
      Record(Rate() + "-e cpu-clock:u,cpu-clock:k -- workload user_and_kernel 1000");
  const double user = run.Book("cpu-clock:u", "attributed");
  EXPECT_NEAR(user / (user + run.Book("cpu-clock:k", "attributed")), 0.5, 0.1);
  EXPECT_EQ(run.ShareWith("cpu-clock:u", "_[k];"), 0);
  EXPECT_GT(run.ShareWith("cpu-clock:k", ";read_zero_[k];"), 0.7);
}

TEST(Books, APreciseEventsStacksHaveNoMarkerOfItsCallChain) {
  for (const std::string walk : {"", "--frame-pointers "}) {
    // Under emulation the program's start takes tenths of a second, which the run must outweigh.
    const Recording run = Record(Rate() + walk + "-e cpu-clock:p -- workload user_and_kernel 1000");
    const auto share = [&](const char* pattern) {
      return run.Sum("cpu-clock:p", [&](const json&, const std::string& folded) {
        return testing::Value(folded, testing::ContainsRegex(pattern));
      }) / run.Book("cpu-clock:p", "attributed");
    };
    EXPECT_EQ(share("0xfffffffffffff"), 0) << walk;
    EXPECT_GT(share(";read_zero_"), 0.3) << walk;
    EXPECT_GT(share(";spin;$"), 0.3) << walk;
  }
}

TEST(Books, AFullMapLosesStacksButNoCounts) {
  // Once it has loaded the rules the agent is stopped, so that it cannot drain.
  const Recording run = Record(
      Rate() +
      "-e cpu-clock --map-entries 4 -- sh -c "
      "'workload many_stacks 200; kill -STOP $PPID; workload many_stacks 500; kill -CONT $PPID'");
  EXPECT_GT(run.Book("cpu-clock", "lost"), 0);
  EXPECT_GT(run.Book("cpu-clock", "lost") + run.Book("cpu-clock", "attributed"), 0.65e9);
  EXPECT_THAT(run.result.err, HasSubstr("--map-entries"));
}

TEST(Books, MapsAreDrainedBeforeTheyFill) {
  const Recording run =
      Record("-F 199 -e cpu-clock --map-entries 128 -- workload many_stacks 2000");
  EXPECT_EQ(run.Book("cpu-clock", "lost"), 0);
  EXPECT_GT(run["stacks"].size(), 64);
}

TEST(Groups, RotationGivesEachGroupItsShare) {
  const Recording run =
      Record(Rate() +
             "-e cpu-clock,task-clock,cpu-clock,cpu-clock/name=pinned/D --max-active-groups 1 "
             "--rotate 50ms -- workload plain 3000");
  EXPECT_EQ(run.Book("pinned", "coverage"), 1);
  for (const char* name : {"cpu-clock", "task-clock", "cpu-clock#2"}) {
    EXPECT_NEAR(run.Book(name, "coverage"), 1.0 / 3, 0.04);
    EXPECT_NEAR(run.WholeWith(name, ";spin;") / run.WholeWith("pinned", ";spin;"), 1, 0.15);
  }
}

TEST(Groups, AMixedGroupIsSplitAndAllOfItCounts) {
  const Recording run(R"(
    pmu=s/bus/event_source/devices/uncore_made_0
    mkdir -p $pmu/format $pmu/caps s/devices/system/cpu
    cp /sys/devices/system/cpu/online s/devices/system/cpu
    echo 1 >$pmu/type; echo 0 >$pmu/cpumask; echo config:0-7 >$pmu/format/event
    pmuagent --format json --sysfs s -e '{cpu-clock,made/event=0/,faults}' -- workload plain 500)");
  const json& uncore = run.Event("uncore_made_0/event=0/");
  EXPECT_NEAR(uncore["total"].get<double>() / 1e9 / run["duration_s"].get<double>(), 1, 0.05);
  EXPECT_NE(uncore["group"], run.Event("faults")["group"]);
  EXPECT_EQ(run.Event("cpu-clock")["group"], run.Event("faults")["group"]);
  EXPECT_GT(run.Book("faults", "attributed"), 0);
  EXPECT_THAT(run["warnings"][0], HasSubstr("split"));
}

TEST(Groups, AMemberThatCannotOpenIsDroppedAndTheRestGoOn) {
  const Recording run =
      Record(Rate() + "-e '{software/config=99/,dummy,cpu-clock:P,faults}' -- workload plain 1000");
  EXPECT_EQ(run.Event("software/config=99/")["status"], "unsupported");
  EXPECT_EQ(run.Event("faults")["id"], 3);
  EXPECT_NEAR(run.WholeWith("cpu-clock:P", ";spin;") / 1e9, 1, 0.1);
}

TEST(WholeHost, ACpuThatReturnsIsSampledAgain) {
  if (!InGuest()) GTEST_SKIP() << "hotplug belongs in a guest";
  // Emulated, the agent takes a second over its first rules, and the samples must have room to
  // wait.
  const Recording run(R"(# host
    pmuagent --format json --ring-kib 32768 -a -F 199 -e '{cpu-clock,faults}' -- sh -c '
      taskset -c 1 workload plain 500; cpu=/sys/devices/system/cpu/cpu1/online
      echo 0 >$cpu; sleep 1; echo 1 >$cpu; sleep 1; taskset -c 1 workload signalled 500
      echo 0 >$cpu; echo 1 >$cpu; sleep 1; taskset -c 1 workload assembly 500')");
  for (const char* part : {";plain;", ";signalled;", ";assembly;"}) {
    EXPECT_NEAR(run.WholeWith("cpu-clock", part) / 0.5e9, 1, 0.3) << part;
  }
  EXPECT_LT(run.Book("cpu-clock", "coverage"), 1);
}

TEST(WholeHost, KernelThreadsModulesAndBpfProgramsAreNamed) {
  if (!InGuest()) GTEST_SKIP() << "a host-wide run belongs in a guest";
  // The guest's files come through a module.
  const Recording run(R"(# host
    pmuagent --ring-kib 32768 -a -F 499 -e cpu-clock,cs --sort dso -o p.txt -o p.json --rows 0 -- sh -c '
      cat /usr/bin/python3 >/dev/null; workload socket_filter 1000'
    cat p.json; cat p.txt >&2)");
  EXPECT_GT(run.WholeWith("cs", ";kthread_[k];"), 0);
  EXPECT_THAT(run.result.err, HasSubstr("[9pnet"));
  EXPECT_GT(run.WholeWith("cpu-clock", "_busy_filter_[k];"), 0);
}

TEST(WholeHost, ANewCgroupHasItsPathWherePerfEventIsOnVersion1) {
  if (!InGuest()) GTEST_SKIP() << "moving a controller belongs in a guest";
  const Recording run(R"(# host
    set -e; mkdir v1; mount -t cgroup -o perf_event none v1
    pmuagent --format json -F 199 -e cpu-clock --sort cgroup --comm workload -- sh -c '
      mkdir /sys/fs/cgroup/new v1/a v1/b v1/c; echo $$ >/sys/fs/cgroup/new/cgroup.procs
      workload plain 200'
    rmdir /sys/fs/cgroup/new v1/a v1/b v1/c; umount v1)");
  EXPECT_EQ(run["stacks"].at(0)["cgroup"], "/new");
}

TEST(WholeHost, ADefaultClockKeepsWithinALowLimit) {
  if (!InGuest()) GTEST_SKIP() << "sysctls belong in a guest";
  const Recording run(R"(# host
    cd /proc/sys/kernel; echo 1000 >perf_event_max_sample_rate
    pmuagent --format json -e cpu-clock -- sh -c '
      workload plain 1000; echo 500 >perf_event_max_sample_rate; workload plain 2000 2>/dev/null'
    echo 100000 >perf_event_max_sample_rate)");
  EXPECT_THAT(run.result.err, testing::Not(HasSubstr("throttled")));
  EXPECT_LT(run.Book("cpu-clock", "samples"), 375 + 2 * 125 + 200);
}

TEST(WholeHost, ThrottlingAndHiddenKernelAddressesAreReported) {
  if (!InGuest()) GTEST_SKIP() << "sysctls belong in a guest";
  const Recording run(R"(# host
    cd /proc/sys/kernel
    limit() { echo $1 >perf_event_max_sample_rate; }
    limit 250; echo 2 >kptr_restrict
    pmuagent --format json -e cpu-clock -c 1000000 -- workload user_and_kernel 300
    limit 100000; echo 0 >kptr_restrict)");
  EXPECT_THAT(run.result.err, HasSubstr("throttled"));
  EXPECT_THAT(run.result.err, HasSubstr("kptr_restrict"));
  EXPECT_GT(run.ShareWith("cpu-clock", ";[kernel]_[k];"), 0.1);
}

}  // namespace
}  // namespace pmuagent::live

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// `plain` is the target and `signalled` a bystander; $a is the target's pid.
void ExpectOnlyTheTarget(const std::string& setup, const std::string& flags,
                         const std::string& cleanup = "") {
  const Recording run(
      "cp $(command -v workload) other; ./other signalled 99000 & b=$!\n"
      "taskset -c 0 workload plain 99000 & a=$!; once_busy $a; once_busy $b\n" +
      setup + "\npmuagent --format json -e cpu-clock -d 1 " + flags + "; kill $a $b; wait\n" +
      cleanup);
  EXPECT_GT(run.ShareWith("cpu-clock", ";main;plain;spin;"), 0.9);
  EXPECT_EQ(run.WholeWith("cpu-clock", ";signalled;"), 0);
  EXPECT_GT(run.Book("cpu-clock", "filtered"), 0);
}

TEST(Targets, Pid) { ExpectOnlyTheTarget("", "--pid $a"); }
TEST(Targets, Tid) { ExpectOnlyTheTarget("", "--tid $a"); }
TEST(Targets, Comm) { ExpectOnlyTheTarget("", "--comm 'w*[k-m]?ad'"); }

TEST(Targets, CgroupWithItsDescendants) {
  ExpectOnlyTheTarget(
      "g=$(mktemp -d $(grep -m1 ' cgroup2 ' /proc/mounts | cut -d' ' -f2)/pmuagent-XXXXXX)\n"
      "mkdir $g/inner; echo $a >$g/inner/cgroup.procs",
      "--cgroup $g", "rmdir $g/inner $g");
}

TEST(RestartedService, IsFollowedIntoItsNewCgroup) {
  const Recording run(
      R"(export g=$(mktemp -d $(grep -m1 ' cgroup2 ' /proc/mounts | cut -d' ' -f2)/pmuagent-XXXXXX)
    echo 'echo $$ >$g/cgroup.procs; exec workload plain 500' >service
    pmuagent --format json -e cpu-clock -F 999 --cgroup $g --sort cgroup -- sh -c '
      rmdir $g; sleep 1; mkdir $g; sleep 1; sh service'
    rmdir $g)");
  EXPECT_NEAR(run.WholeWith("cpu-clock", ";main;plain;spin;") / 0.5e9, 1, 0.3);
  for (const json& stack : run["stacks"]) {
    if (stack["comm"] == "workload") {
      EXPECT_THAT(stack["cgroup"], HasSubstr("/pmuagent-"));
    }
  }
  EXPECT_THAT(run.result.err, HasSubstr("cgroup was removed"));
}

TEST(CgroupNamespace, IsNamedAsTheCauseOfMissingPaths) {
  const Result result = Shell(R"(export m=$(grep -m1 ' cgroup2 ' /proc/mounts | cut -d' ' -f2)
    export g=$(mktemp -d $m/pmuagent-XXXXXX); workload plain 99000 &
    sh -c 'echo $$ >$g/cgroup.procs; exec unshare --cgroup --mount sh -c "
      umount -l $m; mount -t cgroup2 none $m; pmuagent -e cpu-clock -F 999 -d 0.5 --sort cgroup"'
    rmdir $g)");
  EXPECT_THAT(result.out, HasSubstr("[cgroup "));
  EXPECT_THAT(result.err, HasSubstr("--cgroupns=host"));
}

TEST(Targets, OnlySomeCpus) {
  const Recording run =
      Record("-e cpu-clock -F 199 -C 0 --sort cpu -- taskset -c 0 workload plain 300");
  EXPECT_NEAR(run.Book("cpu-clock", "total") / 1e9 / run["duration_s"].get<double>(), 1, 0.05);
  EXPECT_EQ(run["stacks"][0]["cpu"], 0);
}

// The agent is in the namespace too. Under emulation it works for half a second as it starts.
TEST(Targets, TheHostIsThisNamespaceAndThoseBelow) {
  const Recording run(R"(
    workload signalled 99000 &
    unshare --pid --fork sh -c 'unshare --pid --fork workload plain 99000 & sleep 1
                                pmuagent --format json -e cpu-clock -d 3')");
  EXPECT_GT(run.ShareWith("cpu-clock", ";main;plain;spin;"), 0.5);
  EXPECT_EQ(run.WholeWith("cpu-clock", ";signalled;"), 0);
  for (const json& stack : run["stacks"]) EXPECT_LT(stack["pid"], 10);
}

TEST(Targets, ChildrenAreFollowedAndNamedAfterTheyEnd) {
  const Recording run = Record("-e cpu-clock -F 499 -- workload children 500");
  EXPECT_NEAR(run.WholeWith("cpu-clock", ";main;plain;spin;") / 0.5e9, 1, 0.3);
}

}  // namespace
}  // namespace pmuagent::live

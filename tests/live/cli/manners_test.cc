#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

TEST(Manners, EachRefusalIsOneLineWithItsRemedy) {
  for (const auto& [script, status, hint] : std::vector<std::tuple<std::string, int, std::string>>{
           {"pmuagent -e cylces", 2, "did you mean cycles?"},
           {"pmuagent -e fauts", 2, "did you mean faults?"},
           {"pmuagent -p 999999", 2, "no process 999999"},
           {"pmuagent -- no-such-program", 2, "not found"},
           {"pmuagent -o missing/x.txt -- touch ran", 2, "cannot write missing/x.txt"},
           {"pmuagent -d soon", 2, "500ms"},
           {"pmuagent --duraton 1", 2, "--duration"},
           {"pmuagent -e cpu-clock --value faults -- touch ran", 2, "use cpu-clock"},
           {"pmuagent --strict -e '{cpu-clock,software/config=99/}' -- touch ran", 1, "--strict"},
           {"ulimit -n 20; setpriv --bounding-set -sys_resource pmuagent", 1, "ulimit -n"},
           {"setpriv --bounding-set -all pmuagent --exact", 1, "CAP_BPF and CAP_PERFMON"},
           {"mount -t tmpfs none /sys/kernel/btf; pmuagent --exact", 1, "CONFIG_DEBUG_INFO_BTF"}}) {
    const Result result = Shell(script + "; status=$?; ls; exit $status");
    EXPECT_EQ(result.status, status) << script;
    EXPECT_EQ(result.out, "") << script;
    EXPECT_THAT(result.err, HasSubstr(hint));
    EXPECT_EQ(std::count(result.err.begin(), result.err.end(), '\n'), 1) << result.err;
  }
}

TEST(Manners, CyclesIsRealOrIsCalledWhatItIs) {
  const Recording run = Record("-e '<cycles,cache-misses>' -- workload plain 200");
  const json& leader = run["events"][0];
  EXPECT_EQ(leader["requested"], "cycles");
  EXPECT_EQ(leader["name"], leader["pmu"] == "software" ? "cpu-clock" : "cycles");
  EXPECT_EQ(leader["status"], leader["pmu"] == "software" ? "substituted" : "ok");
}

TEST(Manners, AnInterruptStillReports) {
  const Result result =
      Shell("pmuagent -e cpu-clock -- sh -c 'workload plain 200; kill -INT $PPID; sleep 99'");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, HasSubstr("spin"));
}

TEST(Manners, TheCommandsStatusIsOursAndFewSamplesAreFlagged) {
  const Result result =
      Shell("pmuagent -e cpu-clock -F 9 --run-as nobody --format folded -- sh -c 'id -un; exit 7'");
  EXPECT_EQ(result.status, 7);
  EXPECT_THAT(result.err, HasSubstr("nobody"));
  EXPECT_THAT(result.err, HasSubstr("too few to trust"));
}

TEST(Manners, FilesPerEventBelongToWhoRanSudo) {
  const Result result = Shell(
      "SUDO_UID=123 SUDO_GID=45 pmuagent -e '{cpu-clock,faults}' --merge-threads -o "
      "'{event}.folded' "
      "-- workload threads 100; stat -c '%n %u:%g' $(ls -A); cut -d';' -f1 cpu-clock.folded | grep "
      "-v -F -e workload -e '[pmuagent]' | uniq");
  EXPECT_EQ(result.out, "cpu-clock.folded 123:45\nfaults.folded 123:45\na:b ?[m?\ufffd\nio\n");
}

TEST(Manners, DoctorPlanAndListNeedNoPrivilege) {
  const std::string plain = "setpriv --bounding-set -all pmuagent ";
  EXPECT_EQ(json::parse(Shell("pmuagent doctor --format json").out)["mode"], "bpf");
  const Result doctor = Shell(plain + "doctor --format json");
  EXPECT_THAT(doctor.out, HasSubstr("CAP_BPF and CAP_PERFMON"));
  EXPECT_EQ(json::parse(doctor.out)["can_record"], doctor.status == 0);
  EXPECT_EQ(json::parse(Shell(plain + "plan -e cs --format json").out)["groups"][0][0]["config"],
            "0x3");
  EXPECT_THAT(Shell(plain + "list").out, HasSubstr("software pmu capabilities: not available"));
}

}  // namespace
}  // namespace pmuagent::live

#include "agent/collect/perf/host_checks.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

using Version = std::array<int, 3>;

Version ParseVersion(StringView text) {
  const std::vector<StringView> numbers =
      absl::StrSplit(text.substr(0, text.find_first_not_of("0123456789.")), '.');
  Version version{};
  for (size_t index = 0; index < std::min(numbers.size(), version.size()); ++index) {
    if (!absl::SimpleAtoi(numbers[index], &version[index])) break;
  }
  return version;
}

Version RunningVersion() {
  utsname system{};
  uname(&system);
  return ParseVersion(system.release);
}

}  // namespace

bool HasCapability(int capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) != 0;
}

absl::Status CheckPrivilege() {
  std::vector<StringView> missing;
  if (!HasCapability(CAP_BPF)) missing.emplace_back("CAP_BPF");
  if (!HasCapability(CAP_PERFMON)) missing.emplace_back("CAP_PERFMON");
  if (missing.empty() || HasCapability(CAP_SYS_ADMIN)) return absl::OkStatus();
  return Failure(
      "this user lacks ", absl::StrJoin(missing, " and "),
      "; run it with sudo, or grant CAP_BPF and CAP_PERFMON, and for names CAP_SYS_PTRACE, ",
      "CAP_DAC_READ_SEARCH, CAP_CHECKPOINT_RESTORE and CAP_SYSLOG");
}

absl::Status PermissionFailure(StringView action) {
  int paranoia = 0;
  if (absl::SimpleAtoi(ReadValue("/proc/sys/kernel/perf_event_paranoid").value_or(""), &paranoia) &&
      paranoia > 2 && !HasCapability(CAP_SYS_ADMIN)) {
    return Failure(
        "not permitted to ", action, ", since kernel.perf_event_paranoid is ", paranoia,
        "; run `sudo sysctl kernel.perf_event_paranoid=2`, or use sudo or CAP_SYS_ADMIN");
  }
  return Failure("not permitted to ", action,
                 "; run as root with CAP_BPF and CAP_PERFMON (or CAP_SYS_ADMIN) outside any user ",
                 "namespace, with no seccomp or lockdown rule against bpf and perf_event_open");
}

absl::Status CheckBtf(const std::string& path) {
  if (access(path.c_str(), R_OK) == 0) return absl::OkStatus();
  return Failure("the kernel has no BTF at ", path,
                 "; boot one built with CONFIG_DEBUG_INFO_BTF, and in a container mount /sys");
}

bool UserReadsCanLockUp(StringView release, StringView version) {
  const std::pair<StringView, StringView> debian = absl::StrSplit(version, " Debian ");
  const Version stable = ParseVersion(debian.second.empty() ? release : debian.second);
  return (stable >= Version{5, 19, 0} && stable < Version{6, 1, 36}) ||
         (stable >= Version{6, 2, 0} && stable < Version{6, 3, 10});
}

uint64_t MaxSampleRate() {
  uint64_t rate = 0;
  return absl::SimpleAtoi(ReadValue("/proc/sys/kernel/perf_event_max_sample_rate").value_or(""),
                          &rate)
             ? rate
             : 100'000;
}

bool ThrottlesWholeGroups() { return RunningVersion() >= Version{6, 16, 0}; }

bool PreemptsRawTracepoints() { return RunningVersion() >= Version{7, 0, 0}; }

bool NmiWatchdogIsOn() { return ReadValue("/proc/sys/kernel/nmi_watchdog") == "1"; }

absl::Status RaiseDescriptorLimit(uint64_t needed) {
  constexpr rlim_t kForBinaries = 8192;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t wanted = std::max<rlim_t>(limit.rlim_max, needed + kForBinaries);
  const rlimit beyond{wanted, wanted};  // Needs CAP_SYS_RESOURCE.
  const rlimit within{limit.rlim_max, limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &beyond) == 0) return absl::OkStatus();
  if (setrlimit(RLIMIT_NOFILE, &within) == 0 && limit.rlim_max >= needed) return absl::OkStatus();
  return Failure("this run needs ", needed, " file descriptors but the limit is ", limit.rlim_max,
                 "; raise it (ulimit -n, or CAP_SYS_RESOURCE), or ask for fewer events or CPUs");
}

}  // namespace pmuagent

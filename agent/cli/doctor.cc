#include <linux/capability.h>
#include <sys/utsname.h>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/output_file.h"
#include "agent/cli/commands.h"
#include "agent/cli/record_options.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/overflow_limit.h"
#include "agent/collect/perf/perf_rights.h"
#include "agent/collect/recorder/live_recording.h"
#include "agent/collect/session/described_host.h"
#include "agent/collect/stacks/process_inspection.h"
#include "agent/formats/codecs/json.h"
#include "agent/plan/events/planner.h"

namespace pmuagent {
namespace {

struct Check {
  std::string name;
  std::string status;  // `ok`, `warn` or `fail`
  std::string detail;
  std::string remedy;
};

Check Needed(std::string name, const absl::Status& status, std::string if_ok) {
  if (status.ok()) return {std::move(name), "ok", std::move(if_ok), ""};
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(status.message(), absl::MaxSplits("; ", 1));
  return {std::move(name), "fail", parts.first, parts.second};
}

Check Wanted(std::string name, bool ok, std::string if_ok, std::string if_not, std::string remedy) {
  if (ok) return {std::move(name), "ok", std::move(if_ok), ""};
  return {std::move(name), "warn", std::move(if_not), std::move(remedy)};
}

// Opens the default events, and takes no sample.
absl::Status TryRecording(const Machine& machine, const RecordOptions& options) {
  ASSIGN_OR_RETURN(const Plan plan, PlanEvents(machine, {kDefaultEvents}, false));
  ASSIGN_OR_RETURN(RecordedHost host, RecordedHost::Of(machine));
  return LiveRecording::Open(host, plan, options).status();
}

Check NotVital(std::string name, const absl::Status& status, std::string if_ok) {
  Check check = Needed(std::move(name), status, std::move(if_ok));
  if (!status.ok()) check.status = "warn";
  return check;
}

// Returns `bpf`, `no-bpf` or `none`.
std::string CheckMode(const Machine& machine, std::vector<Check>& checks) {
  const absl::Status with_bpf = TryRecording(machine, {.needs_bpf = true});
  if (!IsLackOfBpf(with_bpf)) {
    checks.push_back(Needed("recording", with_bpf, "the BPF programs load and the events open"));
    return with_bpf.ok() ? "bpf" : "none";
  }
  if (CheckBtf().ok() && CheckPrivilege().ok()) checks.push_back(NotVital("bpf", with_bpf, ""));
  const absl::Status without = TryRecording(
      machine, {.target = {.pids = {static_cast<uint32_t>(getpid())}}, .no_bpf = true});
  checks.push_back(Needed("recording", without, "the events open, with perf's ring buffers"));
  if (!without.ok()) return "none";
  const PerfRights rights = PerfRights::Find();
  checks.push_back(Wanted("kernel-mode", rights.kernel_mode, "the kernel's work is counted too",
                          "only user mode is counted",
                          "run it with sudo, or set kernel.perf_event_paranoid to 1"));
  checks.push_back(Wanted("whole-host", rights.all_tasks, "all processes can be sampled",
                          "only -- COMMAND and this user's processes can be sampled",
                          "run it with sudo, or grant CAP_PERFMON"));
  return "no-bpf";
}

std::string DescribeMode(StringView mode) {
  if (mode == "none") return "Recording would fail.";
  if (mode == "bpf") return "Recording works on this host, with BPF.";
  return "Recording works on this host, without BPF (--no-bpf). That costs more, shows no "
         "interpreter's frames,\nand has no --off-cpu, --exact, --allocations or trace. For BPF, "
         "follow the first remedy above.";
}

std::vector<Check> RunChecks(const Machine& machine, std::string& mode) {
  utsname host{};
  uname(&host);
  std::vector<Check> checks = {
      {"kernel", "ok", absl::StrCat("Linux ", host.release), ""},
      NotVital("btf", CheckBtf(), "the kernel describes its types"),
      NotVital("privilege", CheckPrivilege(), "BPF and perf events are allowed")};
  mode = CheckMode(machine, checks);
  std::vector<std::string> cores;
  for (const Pmu* pmu : machine.CorePmus())
    cores.push_back(pmu->name + " on CPUs " + FormatCpuMap(pmu->cpus));
  checks.push_back(
      Wanted("pmu", machine.has_core_pmu(), absl::StrJoin(cores, ", "),
             "no hardware PMU: cycles becomes cpu-clock, and other hardware events are dropped",
             "use bare metal, or a virtual machine with a virtual PMU"));
  checks.push_back(
      Wanted("unwinding", mode != "bpf" || !UserReadsCanLockUp(host.release, host.version),
             "stacks need no frame pointers",
             "frame pointers only, since reading user memory from BPF can lock up this kernel",
             "update it to 6.1.36, 6.3.10 or later, or use --no-bpf"));
  checks.push_back(Wanted("user-names",
                          HasCapability(CAP_SYS_PTRACE) && (HasCapability(CAP_CHECKPOINT_RESTORE) ||
                                                            HasCapability(CAP_SYS_ADMIN)),
                          "the files of other processes can be read",
                          "other users' and deleted binaries get no names or rules",
                          "grant CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_CHECKPOINT_RESTORE"));
  checks.push_back(Wanted("kernel-names", !KernelNames::AreHidden("/proc/kallsyms"),
                          "/proc/kallsyms shows its addresses",
                          "/proc/kallsyms hides its addresses",
                          "grant CAP_SYSLOG and set kernel.kptr_restrict to at most 1"));
  checks.push_back(
      Wanted("sample-rate", MaxSampleRate() >= 2000, absl::StrCat("up to ", MaxSampleRate(), " Hz"),
             absl::StrCat("the kernel has lowered its limit to ", MaxSampleRate(), " Hz"),
             kHowToRaiseTheLimit));
  checks.push_back(Wanted("nmi-watchdog", !machine.has_core_pmu() || !NmiWatchdogIsOn(),
                          "it holds no counter",
                          "it holds a counter, so the widest groups do not fit",
                          "write 0 to /proc/sys/kernel/nmi_watchdog"));
  return checks;
}

std::vector<Check> CheckRuntimes(const InspectedProcess& process, bool has_bpf) {
  std::vector<Check> checks;
  checks.reserve(process.runtimes.size());
  for (const absl::StatusOr<std::string>& runtime : process.runtimes) {
    checks.push_back(runtime.ok()
                         ? Wanted("runtime", has_bpf || !process.has_interpreter,
                                  *runtime + ": its functions get names, files and lines",
                                  *runtime + ": without BPF only its C functions are shown",
                                  "mend what BPF needs, above")
                         : NotVital("runtime", runtime.status(), ""));
  }
  if (const PerfMapSwitch* known = process.perf_map_switch) {
    checks.push_back(Wanted("runtime", process.has_perf_map,
                            absl::StrCat(known->runtime, ": its perf map names its functions"),
                            absl::StrCat(known->runtime, ", which has native frames only"),
                            std::string(known->remedy)));
  }
  if (!checks.empty()) return checks;
  return {Wanted("runtime", process.has_perf_map || !process.has_generated_code,
                 process.has_perf_map ? "native code, and a perf map" : "native code",
                 "native code, and generated code that has no names",
                 "have its JIT write a perf map or a jitdump file")};
}

absl::StatusOr<InspectedProcess> Inspect(StringView typed_pid) {
  ASSIGN_OR_RETURN(const uint32_t pid, ParseId("--pid", typed_pid));
  ASSIGN_OR_RETURN(const ProcFs proc, ProcFs::OfThisNamespace());
  ASSIGN_OR_RETURN(const std::unique_ptr<Sandbox> sandbox, Sandbox::Start());
  return InspectProcess(proc, *sandbox, pid);
}

std::vector<Check> CheckProcess(const InspectedProcess& process, bool has_bpf) {
  constexpr size_t kMostFilesNamed = 5;
  std::vector<Check> checks = CheckRuntimes(process, has_bpf);
  checks.insert(checks.begin(),
                {"process", "ok", absl::StrCat(process.pid, " is ", process.name), ""});
  std::vector<std::string> stripped = process.files_without_symbols;
  if (stripped.size() > kMostFilesNamed) {
    stripped.resize(kMostFilesNamed);
    stripped.emplace_back("...");
  }
  checks.push_back(
      Wanted("symbols", stripped.empty(), "all its files have symbols",
             absl::StrCat(process.files_without_symbols.size(), " of ", process.file_count,
                          " files name only what they export: ", absl::StrJoin(stripped, ", ")),
             "install their debug symbols, or set DEBUGINFOD_URLS"));
  return checks;
}

}  // namespace

absl::StatusOr<int> RunDoctor(const std::optional<std::string>& pid, bool json) {
  // This comes first, because the sandbox must start before any thread does.
  ASSIGN_OR_RETURN(const InspectedProcess process, pid ? Inspect(*pid) : InspectedProcess{});
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read({}));
  std::string mode;
  std::vector<Check> checks = RunChecks(host.machine, mode);
  if (pid) std::ranges::move(CheckProcess(process, mode == "bpf"), std::back_inserter(checks));
  bool can_record = true;
  std::string text;
  Json list = Json::array();
  for (const Check& check : checks) {
    can_record &= check.status != "fail";
    absl::StrAppendFormat(&text, "%-4s  %-12s  %s\n", check.status, check.name, check.detail);
    if (!check.remedy.empty()) absl::StrAppendFormat(&text, "%20sremedy: %s\n", "", check.remedy);
    list.push_back({{"name", check.name},
                    {"status", check.status},
                    {"detail", check.detail},
                    {"remedy", check.remedy}});
  }
  absl::StrAppend(&text, "\n", DescribeMode(mode), "\n");
  RETURN_IF_ERROR(WriteStdout(
      json ? Dump({{"can_record", can_record}, {"mode", mode}, {"checks", list}}, 2) + "\n"
           : text));
  return can_record ? 0 : 1;
}

}  // namespace pmuagent

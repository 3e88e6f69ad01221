#include "agent/collect/tracing/hooks.h"

#include <algorithm>

#include <bpf/bpf.h>

#include "agent/base/files.h"
#include "agent/collect/perf/hook_choice.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/collect/tracing/probe_events.h"
#include "pmuagent/calls.h"

namespace pmuagent {
namespace {

constexpr char kResumeTracepoint[] = "sched_exit_tp";
constexpr char kNoUprobes[] =
    "this kernel has no uprobes; boot one built with CONFIG_UPROBE_EVENTS";

// The compiler may have given it a suffix.
std::string ResumeFunction() {
  const std::string symbols = ReadFile("/proc/kallsyms").value_or("");
  const size_t start = symbols.find(" finish_task_switch");
  return start == std::string::npos
             ? ""
             : symbols.substr(start + 1, symbols.find('\n', start) - start - 1);
}

absl::Status AssignSyscall(const BpfObject& bpf, uint32_t number, bool at_exit, EvselId id) {
  const uint32_t key = 2 * number + (at_exit ? 1 : 0);
  const uint32_t value = id + 1;
  const int error = bpf_map_update_elem(bpf.MapFd("syscall_evsels"), &key, &value, BPF_ANY);
  return error != 0 ? BpfFailure("describe an event", -error) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<const TargetFile*> Hooks::OpenFile(TargetReader& reader, const std::string& name) {
  if (machine_.FindPmu("uprobe") == nullptr) return Failure(kNoUprobes);
  ASSIGN_OR_RETURN(const TargetFile file, OpenProbedFile(reader, name));
  const struct stat& status = file.version.status;
  return &files_.try_emplace(absl::StrCat(status.st_dev, ":", status.st_ino), file).first->second;
}

std::vector<std::string> Hooks::probed_files() const {
  std::vector<std::string> paths;
  paths.reserve(files_.size());
  for (const auto& [key, file] : files_) paths.push_back(file.file->Path());
  return paths;
}

void Hooks::AddRawHook(const std::string& program, const std::string& tracepoint) {
  if (std::none_of(raw_hooks_.begin(), raw_hooks_.end(),
                   [&](const RawHook& hook) { return hook.program == program; }))
    raw_hooks_.push_back({program, tracepoint});
}

absl::Status Hooks::PrepareEvsel(TargetReader& reader, const Evsel& evsel, BpfNeeds& needs) {
  pa_settings& settings = needs.settings;
  switch (evsel.hook) {
    case Hook::kNone:
    case Hook::kLive:
      break;
    case Hook::kRawTracepoint:
      settings.raw_tracepoint_evsels[raw_tracepoint_count_] = evsel.id;
      AddRawHook(absl::StrCat("on_raw_tracepoint_", raw_tracepoint_count_++),
                 RawTracepointName(evsel));
      break;
    case Hook::kSyscallEnter:
      AddRawHook("on_syscall_enter", "sys_enter");
      break;
    case Hook::kSyscallExit:
      AddRawHook("on_syscall_exit", "sys_exit");
      break;
    case Hook::kTracepoint:
      // A classic program runs before the kernel applies a filter.
      if (!evsel.filter.empty()) {
        return UsageError("--filter cannot be applied to ", evsel.name,
                          ", which is not on a raw tracepoint; `pmuagent stat` can filter it");
      }
      needs.programs.insert("on_tracepoint");
      break;
    case Hook::kKprobe:
      needs.programs.insert("on_kprobe");
      break;
    case Hook::kUprobe:
    case Hook::kUsdt: {
      ASSIGN_OR_RETURN(const TargetFile* file, OpenFile(reader, evsel.hook_binary));
      const ProbeKind kind = evsel.hook == Hook::kUsdt ? ProbeKind::kUsdt : ProbeKind::kEntry;
      ASSIGN_OR_RETURN(const ProbePlaces places,
                       FindProbePlaces(reader, *file, kind, evsel.hook_name));
      for (const ProbeSite& site : places.sites)
        user_probes_.push_back({"on_uprobe", evsel.id, file, site});
      break;
    }
    case Hook::kSleep:
      settings.sleep_evsel = evsel.id;
      return PrepareWaits(needs);
    case Hook::kRunQueue:
      settings.run_queue_evsel = evsel.id;
      break;
    case Hook::kAllocated:
      if (machine_.FindPmu("uprobe") == nullptr) return Failure(kNoUprobes);
      settings.allocated_evsel = evsel.id;
      settings.follows_allocations = 1;
      needs.programs.insert("on_allocator_instruction");
      AddRawHook("note_exec_of_allocator", "sched_process_exec");
      AddRawHook("forget_allocating_thread", "sched_process_exit");
      break;
  }
  return absl::OkStatus();
}

absl::Status Hooks::PrepareWaits(BpfNeeds& needs) {
  needs.settings.follows_waits = 1;
  needs.programs.insert("visit_waiting_thread");
  AddRawHook("on_wakeup", "sched_wakeup");
  if (options_.stacks.wakers) AddRawHook("on_waking", "sched_waking");
  AddRawHook("on_new_task", "sched_wakeup_new");
  if (HasRawTracepoint(kResumeTracepoint)) return absl::OkStatus();
  resume_function_ = machine_.FindPmu("kprobe") != nullptr ? ResumeFunction() : "";
  if (resume_function_.empty())
    return Failure(
        "--off-cpu needs kprobes before Linux 6.16; boot a kernel built with CONFIG_KPROBE_EVENTS");
  needs.programs.insert("on_resume_by_kprobe");
  return absl::OkStatus();
}

absl::Status Hooks::PrepareTracedFunctions(TargetReader& reader) {
  const std::vector<ProbedFunction>& functions = options_.traced_functions;
  std::map<const TargetFile*, CallProbes> by_file;
  for (uint32_t number = 0; number < functions.size(); ++number) {
    const ProbedFunction& function = functions[number];
    ASSIGN_OR_RETURN(const TargetFile* file, OpenFile(reader, function.binary));
    ASSIGN_OR_RETURN(ProbePlaces places,
                     FindProbePlaces(reader, *file, ProbeKind::kEntryAndReturn, function.name));
    for (const CallPlaces& call : places.calls) {
      if (const auto other = by_file[file].Add(number, call))
        return UsageError(function.name, " and ", functions[*other].name,
                          " are the same code; name it once");
    }
  }
  // Any instruction may be at the other places, and the kernel refuses some.
  constexpr uint64_t kNeeded = PA_AT_ENTRY | PA_AT_JUMP_TO_ENTRY | PA_AT_RETURN;
  for (const auto& [file, probes] : by_file) {
    for (const auto& [offset, cookie] : probes.Cookies())
      user_probes_.push_back(
          {"on_traced_instruction", cookie, file, {offset}, (cookie & kNeeded) == 0});
  }
  return absl::OkStatus();
}

absl::Status Hooks::Prepare(TargetReader& reader, BpfNeeds& needs) {
  pa_settings& settings = needs.settings;
  for (const Group& group : groups_) {
    for (const Evsel& member : group.members) {
      RETURN_IF_ERROR(PrepareEvsel(reader, member, needs));
      settings.carries_counts |= IsCarried(group, member) ? 1 : 0;
      if (options_.traced_functions.empty() || !BelongsToTasks(member)) continue;
      if (settings.call_member_count == PA_MAX_CALL_MEMBERS)
        return UsageError("a call can be measured in at most ", PA_MAX_CALL_MEMBERS,
                          " events; name fewer");
      settings.call_members[settings.call_member_count++] = member.id;
    }
  }
  settings.traced_function_count = options_.traced_functions.size();
  RETURN_IF_ERROR(PrepareTracedFunctions(reader));
  settings.counts_exactly = options_.counters.exact;
  if (options_.counters.exact) {
    AddRawHook("on_exit", "sched_process_exit");
    needs.programs.insert("end_slice_now");
  }
  if (options_.counters.exact ||
      (settings.carries_counts | settings.follows_waits | settings.traced_function_count) != 0) {
    if (resume_function_.empty() && HasRawTracepoint(kResumeTracepoint))
      AddRawHook("on_resume", kResumeTracepoint);
    AddRawHook("on_switch", "sched_switch");
  }
  for (const RawHook& hook : raw_hooks_) needs.programs.insert(hook.program);
  for (const UserProbe& probe : user_probes_) needs.programs.insert(probe.program);
  settings.has_uprobes = !user_probes_.empty() || settings.follows_allocations != 0 ? 1 : 0;
  if (settings.has_uprobes != 0)
    needs.programs.insert({"list_probed_tasks", "probe_at_exec", "probe_at_fork", "probe_at_rename",
                           "probe_at_cgroup_move", "probe_at_end_of_events", "count_unprobed_exit",
                           "hold_code_mover"});
  return absl::OkStatus();
}

absl::Status Hooks::Keep(absl::StatusOr<Fd> attachment) {
  RETURN_IF_ERROR(attachment.status());
  attachments_.push_back(*std::move(attachment));
  return absl::OkStatus();
}

absl::Status Hooks::Attach(const BpfObject& bpf, Sandbox& sandbox) {
  bpf.state().agent_pid = getpid();
  bpf.state().forker_pid = sandbox.forker_pid();
  for (const Group& group : groups_) {
    for (const Evsel& member : group.members) {
      if (member.hook == Hook::kSyscallEnter || member.hook == Hook::kSyscallExit) {
        RETURN_IF_ERROR(AssignSyscall(bpf, SyscallNumber(member), member.hook == Hook::kSyscallExit,
                                      member.id));
      } else if (member.hook == Hook::kTracepoint) {
        RETURN_IF_ERROR(
            Keep(AttachToProbeEvent(machine_, bpf, "on_tracepoint", member.id,
                                    BaseAttr(member.type, member.config[0]), member.hook_name)));
      } else if (member.hook == Hook::kKprobe) {
        RETURN_IF_ERROR(
            Keep(AttachToKernelFunction(machine_, bpf, "on_kprobe", member.id, member.hook_name)));
      }
    }
  }
  // Before on_switch, which is the last of the raw hooks, so that no wait's end is missed.
  if (!resume_function_.empty())
    RETURN_IF_ERROR(
        Keep(AttachToKernelFunction(machine_, bpf, "on_resume_by_kprobe", 0, resume_function_)));
  for (const RawHook& hook : raw_hooks_)
    RETURN_IF_ERROR(bpf.AttachToRawTracepoint(hook.program, hook.tracepoint, attachments_));
  return bpf.settings().has_uprobes != 0 ? AttachUserProbes(bpf, sandbox) : absl::OkStatus();
}

absl::Status Hooks::AttachUserProbes(const BpfObject& bpf, Sandbox& sandbox) {
  const Target& target = options_.target;
  UserProbes& probes = probes_.emplace(machine_, proc_, bpf, sandbox, target);
  RETURN_IF_ERROR(probes.Add(user_probes_));
  if (bpf.settings().follows_allocations == 0) return probes.Start(nullptr);
  AllocatorProbes& allocators = allocators_.emplace(proc_, probes);
  if (target.command) RETURN_IF_ERROR(allocators.ProbeFilesOfCommand(target.command_words));
  RETURN_IF_ERROR(probes.Start([&](uint32_t pid) { return allocators.ProbeMappings(pid); }));
  allocators.NoteStart();
  return absl::OkStatus();
}

std::vector<std::string> Hooks::Detach(const BpfObject& bpf) {
  std::vector<std::string> warnings = probes_ ? probes_->Stop() : std::vector<std::string>{};
  if (allocators_)
    std::ranges::move(allocators_->Warnings(bpf.state()), std::back_inserter(warnings));
  if (const uint64_t dropped = bpf.SkippedRuns("on_kprobe") + bpf.SkippedRuns("on_tracepoint")) {
    warnings.push_back(absl::StrCat(
        "up to ", dropped,
        " hits of kprobes or tracepoints are missing, since the kernel "
        "drops those that come while BPF runs on the same CPU; probe a caller instead"));
  }
  probes_.reset();
  attachments_.clear();
  return warnings;
}

}  // namespace pmuagent

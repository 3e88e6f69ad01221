#include "agent/collect/perf/hook_choice.h"

#include <sys/syscall.h>

#include <map>
#include <memory>
#include <set>

#include <absl/strings/strip.h>
#include <bpf/btf.h>

#include "agent/collect/perf/perf_event.h"
#include "pmuagent/settings.h"

namespace pmuagent {
namespace {

constexpr StringView kEnter = "syscalls:sys_enter_";
constexpr StringView kExit = "syscalls:sys_exit_";

class KernelTypes {
 public:
  bool HasRawTracepoint(const std::string& name) {
    if (!types_) types_.reset(btf__load_vmlinux_btf());
    return types_ && btf__find_by_name_kind(types_.get(), ("btf_trace_" + name).c_str(),
                                            BTF_KIND_TYPEDEF) > 0;
  }

 private:
  std::unique_ptr<btf, decltype(&btf__free)> types_{nullptr, btf__free};
};

}  // namespace

std::string RawTracepointName(const Evsel& evsel) {
  return evsel.hook_name.substr(evsel.hook_name.find(':') + 1);
}

uint32_t SyscallNumber(const Evsel& evsel) {
  static const std::map<StringView, uint32_t> numbers = {
#include "syscalls.inc"
  };
  StringView name = evsel.hook_name;
  if (!absl::ConsumePrefix(&name, kEnter) && !absl::ConsumePrefix(&name, kExit))
    return PA_MAX_SYSCALLS;
  return numbers.contains(name) ? numbers.at(name) : PA_MAX_SYSCALLS;
}

bool HasRawTracepoint(const std::string& name) { return KernelTypes().HasRawTracepoint(name); }

void ChooseTracepointHooks(std::vector<Group>& groups) {
  KernelTypes types;
  std::set<std::string> syscalls;  // Each has room for one evsel.
  size_t raw_tracepoints = 0;
  for (Group& group : groups) {
    for (Evsel& member : group.members) {
      if (member.hook != Hook::kTracepoint) continue;
      // Only system calls count as hits in user mode.
      const bool is_never_hit = member.exclude_kernel && !member.hook_name.starts_with("syscalls:");
      if (RoleOf(group, member) != Role::kSamples || is_never_hit) {
        member.hook = Hook::kNone;
        member.can_sample = false;
      } else if (SyscallNumber(member) < PA_MAX_SYSCALLS) {
        if (!syscalls.insert(member.hook_name).second) continue;
        member.hook =
            absl::StartsWith(member.hook_name, kEnter) ? Hook::kSyscallEnter : Hook::kSyscallExit;
      } else if (raw_tracepoints < PA_MAX_RAW_TRACEPOINTS &&
                 types.HasRawTracepoint(RawTracepointName(member))) {
        member.hook = Hook::kRawTracepoint;
        ++raw_tracepoints;
      }
    }
  }
}

std::set<EvselId> EventsWithHooks(const std::vector<Group>& groups) {
  std::set<EvselId> ids;
  for (const Group& group : groups) {
    for (const Evsel& member : group.members) {
      const Evsel& trigger =
          RoleOf(group, member) == Role::kReadByLeader ? *SamplingLeader(group) : member;
      if (trigger.hook != Hook::kNone) ids.insert(member.id);
    }
  }
  return ids;
}

}  // namespace pmuagent

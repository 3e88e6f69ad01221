#include "agent/collect/tracing/probe_set.h"

#include <sys/mman.h>

#include <future>

#include <absl/cleanup/cleanup.h>

#include "agent/collect/perf/perf_event.h"
#include "agent/collect/tracing/probe_events.h"

namespace pmuagent {
namespace {

perf_event_attr DisabledAttr(uint32_t type, uint64_t config) {
  perf_event_attr attr = BaseAttr(type, config);
  attr.disabled = 1;
  return attr;
}

// From Linux 6.12 on, an event that asks for its count in each sample prevents swaps, and older
// kernels refuse such an event.
perf_event_attr InheritedAttr(uint32_t type, uint64_t config, bool prevents_swaps) {
  perf_event_attr attr = DisabledAttr(type, config);
  attr.inherit = 1;
  if (prevents_swaps) attr.sample_type |= PERF_SAMPLE_READ | PERF_SAMPLE_TID;
  return attr;
}

bool CanPreventSwaps() {
  return OpenPerfEvent(InheritedAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, true), -1, -1, 0)
      .valid();
}

}  // namespace

ProbeSet::ProbeSet(const Machine& machine, const BpfObject& bpf, bool is_for_child_processes)
    : machine_(machine),
      bpf_(bpf),
      is_for_child_processes_(is_for_child_processes),
      may_be_swapped_(!CanPreventSwaps()) {}

// The program is attached through a thread that ends at once, so that it belongs to no process. The
// file is mapped meanwhile, because the kernel says only then whether it can probe an instruction.
absl::Status ProbeSet::AddEvent(const UserProbe& first, const std::vector<ProbeSite>& sites) {
  const TargetFile& file = *first.file;
  ASSIGN_OR_RETURN(const uint64_t id, definitions_.Define(file, sites));
  const size_t bytes = file.version.status.st_size;
  void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.file->get(), 0);
  const absl::Cleanup unmap = [&] { munmap(mapped, bytes); };
  const auto attach = [&] {
    return AttachToProbeEvent(machine_, bpf_, first.program, first.cookie,
                              BaseAttr(PERF_TYPE_TRACEPOINT, id),
                              absl::StrCat(file.path, "+0x", absl::Hex(first.site.offset)), 0);
  };
  ASSIGN_OR_RETURN(Fd program, std::async(std::launch::async, attach).get());
  programs_.push_back(std::move(program));
  const std::lock_guard lock(mutex_);
  ids_.push_back(id);
  return absl::OkStatus();
}

// The kernel takes up to a tenth of a second to remove an event, so probes share one where they
// can.
absl::Status ProbeSet::Add(const std::vector<UserProbe>& probes) {
  std::vector<std::pair<UserProbe, std::vector<ProbeSite>>> events;
  for (const UserProbe& probe : probes) {
    const auto same = std::ranges::find_if(events, [&](const auto& event) {
      const UserProbe& first = event.first;
      return !probe.may_be_refused && first.program == probe.program &&
             first.cookie == probe.cookie && first.file == probe.file;
    });
    if (same == events.end()) {
      events.push_back({probe, {probe.site}});
    } else {
      same->second.push_back(probe.site);
    }
  }
  for (const auto& [first, sites] : events) {
    const absl::Status added = AddEvent(first, sites);
    if (!first.may_be_refused) RETURN_IF_ERROR(added);
  }
  return absl::OkStatus();
}

std::vector<uint64_t> ProbeSet::ids() const {
  const std::lock_guard lock(mutex_);
  return ids_;
}

void ProbeSet::Clear() {
  programs_.clear();
  const std::lock_guard lock(mutex_);
  ids_.clear();
}

absl::Status ProbeSet::OpenOnThread(uint32_t tid, size_t first, Breakpoints breakpoints,
                                    std::vector<Fd>& events) const {
  const auto open = [&](perf_event_attr attr) {
    return OpenPerfEvent(attr, -1, -1, static_cast<int>(tid));
  };
  // An event that is not inherited is what prevents swaps on older kernels.
  if (may_be_swapped_ && first == 0)
    events.push_back(open(DisabledAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY)));
  const std::vector<uint64_t> all = ids();
  for (size_t index = first; index < all.size(); ++index) {
    perf_event_attr attr = InheritedAttr(PERF_TYPE_TRACEPOINT, all[index], !may_be_swapped_);
    attr.inherit_thread = is_for_child_processes_ ? 0 : 1;
    attr.enable_on_exec = breakpoints == kInCodeMappedLater ? 1 : 0;
    Fd event = open(attr);
    if (!event.valid() && errno == ESRCH) break;
    if (!event.valid()) return SystemFailure(absl::StrCat("probe thread ", tid), errno);
    events.push_back(std::move(event));
  }
  return absl::OkStatus();
}

absl::Status ProbeSet::OpenOnHost(std::vector<Fd>& events) const {
  for (const uint64_t id : ids()) {
    events.push_back(
        OpenPerfEvent(DisabledAttr(PERF_TYPE_TRACEPOINT, id), *machine_.online().begin(), -1, -1));
    if (!events.back().valid()) return SystemFailure("probe the whole host", errno);
  }
  return absl::OkStatus();
}

}  // namespace pmuagent

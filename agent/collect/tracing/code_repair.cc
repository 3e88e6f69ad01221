#include "agent/collect/tracing/code_repair.h"

#include <bpf/bpf.h>

#include "agent/base/clock.h"
#include "agent/base/text.h"
#include "agent/collect/tracing/code_copies.h"
#include "agent/collect/tracing/hook_repair.h"

namespace pmuagent {

absl::Status CodeRepair::NoteProbes(TargetReader& reader, const TargetFile& file,
                                    const std::vector<uint64_t>& offsets) {
  const struct stat& status = file.version.status;
  const auto read = [source = file.file, offsets] {
    std::vector<std::string> all;
    all.reserve(offsets.size());
    for (const uint64_t offset : offsets)
      all.push_back(ReadWithSides(*source, offset, kBreakpoint.size()));
    return all;
  };
  const auto around = reader.Open(file.file_system(), read);
  if (!around)
    return Failure("cannot read ", file.path, " where it is to be probed; check its file system");
  const std::lock_guard lock(mutex_);
  const int files = bpf_.MapFd("probed_files");
  const uint64_t size = status.st_size;
  pa_span span{UINT64_MAX, 0};
  bpf_map_lookup_elem(files, &size, &span);
  for (size_t index = 0; index < offsets.size(); ++index) {
    breakpoints_.Add(
        status.st_ino ^ uint64_t{status.st_dev} << 40,
        {status.st_ino, std::string(BaseName(file.path)), offsets[index], (*around)[index]});
    span = {std::min<uint64_t>(span.start, offsets[index]),
            std::max<uint64_t>(span.end, offsets[index] + 1)};
  }
  int error = bpf_map_update_elem(files, &size, &span, BPF_ANY);
  const uint8_t nothing = 0;
  for (const uint64_t mark : breakpoints_.Marks())
    error =
        std::min(error, bpf_map_update_elem(bpf_.MapFd("probe_marks"), &mark, &nothing, BPF_ANY));
  return error != 0 ? BpfFailure("watch a probed file", -error) : absl::OkStatus();
}

bool CodeRepair::Visit(TargetReader& reader, uint32_t pid, const auto& work) {
  std::unique_lock lock(mutex_);
  auto visit = [proc = proc_, pid, work, breakpoints = breakpoints_] {
    return work(ProbedMemory(proc, pid), breakpoints);
  };
  lock.unlock();
  return reader.Open({Blocker::kProcess, pid}, std::move(visit)).value_or(false);
}

bool CodeRepair::VisitCopies(TargetReader& reader, uint32_t pid, const auto& repair) {
  const bool has_repaired = Visit(reader, pid, [repair](const auto& memory, const auto& known) {
    return repair(CodeCopies(memory, known));
  });
  const std::lock_guard lock(mutex_);
  if (has_repaired) copiers_.insert(pid);
  return has_repaired;
}

bool CodeRepair::RepairCopy(TargetReader& reader, const pa_hold& hold) {
  return VisitCopies(reader, hold.pid, [hold](const CodeCopies& copies) {
    if (hold.reason == PA_RUNS_COPY) return copies.RepairHit(hold.pc);
    if (hold.reason == PA_MOVES_CODE) return copies.RepairMove(hold.copy, hold.probed);
    return copies.RepairIn(hold.copy);
  });
}

void CodeRepair::RepairHook(TargetReader& reader, const pa_hold& hold,
                            const std::vector<uint64_t>& registers) {
  Visit(reader, hold.pid, [hold, registers](const ProbedMemory& memory, const auto& known) {
    pmuagent::RepairHook(memory, known, hold.probed, registers);
    return true;
  });
}

// The targets decide how much there is to search, so they must not be able to keep us at it.
void CodeRepair::RepairIdleCopies(TargetReader& reader, const std::set<uint32_t>& pids) {
  const uint64_t deadline_ns = MonotonicNs() + 5 * kNsPerSecond;
  for (const uint32_t pid : pids) {
    if (MonotonicNs() < deadline_ns)
      VisitCopies(reader, pid, std::mem_fn(&CodeCopies::RepairExecutable));
  }
}

bool CodeRepair::HasRewritten(TargetReader& reader, uint32_t pid) {
  return Visit(reader, pid, [](const ProbedMemory& memory, const auto& known) {
    const auto is_changed = [&](auto site) { return memory.IsRewritten(site.first, *site.second); };
    const auto is_writable = [&](auto site) { return memory.IsWritableCode(site.first); };
    return std::ranges::any_of(memory.SitesOf(known, {0, UINT64_MAX}, true), is_writable) ||
           std::ranges::any_of(memory.SitesOf(known, {0, UINT64_MAX}, false), is_changed);
  });
}

bool CodeRepair::HasProbesIn(TargetReader& reader, const pa_hold& hold) {
  return Visit(reader, hold.pid, [hold](const ProbedMemory& memory, const auto& known) {
    return !memory.SitesOf(known, hold.probed, true).empty();
  });
}

std::set<uint32_t> CodeRepair::TakeCopiers() {
  const std::lock_guard lock(mutex_);
  return std::exchange(copiers_, {});
}

}  // namespace pmuagent

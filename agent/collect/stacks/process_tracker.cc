#include "agent/collect/stacks/process_tracker.h"

#include "agent/base/text.h"
#include "agent/target/process/mapped_files.h"
#include "agent/target/runtimes/runtime_set.h"

namespace pmuagent {

void ProcessTracker::CatchUp() {
  for (const SideBandRecord& record : source_.TakeRecords()) Apply(record);
}

void ProcessTracker::Apply(const SideBandRecord& record) {
  constexpr size_t kMaxKernelCode = 65536;
  const MappedRange& range = record.range;
  switch (record.kind) {
    case SideBandRecord::kMmap:
      if (range.is_code && IsNamedLikeARuntime(BaseName(range.path)))
        runtime_loaders_.insert(record.pid);
      return processes_.OnMmap(record.pid, range, record.time_ns);
    case SideBandRecord::kExec:
      return processes_.OnExec(record.pid, record.time_ns);
    case SideBandRecord::kFork:
      return processes_.OnFork(record.parent, record.pid, record.time_ns);
    case SideBandRecord::kMainThreadExit:
      return processes_.OnMainThreadExit(record.pid);
    case SideBandRecord::kCgroup:
      return cgroups_.OnCreate(record.id, range.path);
    case SideBandRecord::kLoss:
      ++losses_;
      return processes_.OnLoss(record.time_ns);
    case SideBandRecord::kKernelCode:
      if (kernel_code_.size() < kMaxKernelCode)
        kernel_code_.push_back({range.start, range.end - range.start, range.path});
      return;
  }
}

std::vector<MappedRange> ProcessTracker::CurrentMappings(const Process& process) {
  if (process.superseded) return {};
  std::vector<MappedRange> ranges = ReadMappings(reader_, proc_, process.pid);
  std::erase_if(ranges, [&](const MappedRange& range) { return !range.is_code && !follows_data_; });
  return ranges;
}

// Reads from /proc the mappings for which there are no mmap records. If a forked process has
// already exited or called exec, its parent's mappings are used, since it inherited them.
void ProcessTracker::LearnOlderMappings(Process& process) {
  constexpr int kMostGenerations = 8;
  if (!std::exchange(process.has_older_mappings, false)) return;
  const Process* source = &process;
  for (int generation = 0; generation < kMostGenerations; ++generation) {
    const std::vector<MappedRange> ranges = CurrentMappings(*source);
    CatchUp();  // An exec during the read would make them another program's.
    if (!ranges.empty() && !source->superseded) return process.FillGaps(ranges);
    if (!source->began_with_fork) return;
    source = &processes_.Find(source->parent, source->began_ns);
  }
}

MappedFile* ProcessTracker::FindMapping(Process& process, uint64_t address, uint64_t time_ns) {
  LearnOlderMappings(process);
  return process.space.Find(address, time_ns);
}

}  // namespace pmuagent

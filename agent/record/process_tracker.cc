#include "agent/record/process_tracker.h"

#include "agent/process/mapped_files.h"

namespace pmuagent {

void ProcessTracker::CatchUp() {
  for (const SideBandRecord& record : source_.TakeRecords()) Apply(record);
}

void ProcessTracker::Apply(const SideBandRecord& record) {
  constexpr size_t kMaxKernelCode = 65536;
  const MappedRange& range = record.range;
  switch (record.kind) {
    case SideBandRecord::kMmap:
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
    case SideBandRecord::kThrottle:
      return;
  }
}

std::vector<MappedRange> ProcessTracker::CurrentMappings(const Process& process) {
  return process.superseded ? std::vector<MappedRange>{}
                            : ReadMappings(reader_, proc_, process.pid);
}

// A child of fork that has gone had the older mappings of its parent.
void ProcessTracker::ReadOlderMappings(Process& process) {
  constexpr int kMostGenerations = 8;
  process.has_older_mappings = false;
  const Process* source = &process;
  for (int generation = 0; generation < kMostGenerations; ++generation) {
    const std::vector<MappedRange> ranges = CurrentMappings(*source);
    CatchUp();  // An exec during the read would make them another program's.
    if (!ranges.empty() && !source->superseded) return process.space.FillGaps(ranges);
    if (!source->began_with_fork) return;
    source = &processes_.Find(source->parent, source->began_ns);
  }
}

MappedFile* ProcessTracker::FindMapping(Process& process, uint64_t address, uint64_t time_ns) {
  if (process.has_older_mappings) ReadOlderMappings(process);
  return process.space.Find(address, time_ns);
}

}  // namespace pmuagent

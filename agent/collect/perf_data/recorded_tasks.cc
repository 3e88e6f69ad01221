#include "agent/collect/perf_data/recorded_tasks.h"

#include "agent/target/process/mapped_files.h"

namespace pmuagent {
namespace {

constexpr size_t kMostMappings = 4'000'000;
constexpr size_t kCopiesPerRecord = 100;  // This keeps the work in step with the file's size.

// perf makes one up for each task that was there before it, and then lists that task's mappings.
bool IsMadeUpFork(StringView record) {
  ByteReader reader(record);
  const auto header = reader.Read<perf_event_header>();
  const uint64_t time_ns = reader.Read<std::array<uint64_t, 3>>().back();
  return header.type == PERF_RECORD_FORK &&
         ((header.misc & PERF_RECORD_MISC_FORK_EXEC) != 0 || time_ns == 0);
}

}  // namespace

absl::Status RecordedTasks::Apply(StringView record, LoadBudget& budget) {
  if (IsMadeUpFork(record)) return absl::OkStatus();
  ++record_count_;
  if (const auto of_thread = ParseThreadRecord(record)) threads_.Apply(*of_thread);
  const std::optional<SideBandRecord> of_process = ParseSideBandRecord(record);
  if (of_process) ApplyToProcess(*of_process);
  // Other threads may outlive the main one, so a process is kept for as long as there is room.
  while (mapping_count_ > kMostMappings / 2 && !ended_.empty()) Forget(*ended_.begin());
  if (copied_mappings_ > kMostMappings + record_count_ * kCopiesPerRecord)
    return absl::OutOfRangeError("its processes inherit more mappings than we can follow");
  if (mapping_count_ + processes_.size() + threads_.size() > kMostMappings)
    return absl::OutOfRangeError(
        absl::StrCat("it has more than the limit of ", kMostMappings, " mappings and threads"));
  return budget.Spend(of_process ? record.size() : 0);
}

void RecordedTasks::ApplyToProcess(const SideBandRecord& record) {
  if (record.kind == SideBandRecord::kMmap) Map(record);
  if (record.kind == SideBandRecord::kExec) Forget(record.pid);
  if (record.kind == SideBandRecord::kMainThreadExit) ended_.insert(record.pid);
  if (record.kind == SideBandRecord::kCgroup) window_.cgroup_paths[record.id] = record.range.path;
  if (record.kind != SideBandRecord::kFork || record.pid == record.parent) return;
  Forget(record.pid);
  processes_.OnFork(record.parent, record.pid, record_count_);
  mapping_count_ += MappingsOf(record.pid);
}

void RecordedTasks::Map(const SideBandRecord& mmap) {
  if (mmap.pid == UINT32_MAX) return kernel_.AddMapping(mmap.range);
  Process& process = ProcessOf(mmap.pid);
  AddressSpace& space = mmap.range.is_code ? process.space : process.data_space;
  if (space.is_shared()) copied_mappings_ += space.size();
  mapping_count_ -= space.size();
  space.Map(mmap.range, record_count_);
  space.ForgetReplacedBefore(kNow);
  mapping_count_ += space.size();
  MappedFile* mapped = space.Find(mmap.range.start, kNow);
  if (mapped != nullptr && mmap.range.is_code &&
      (!IsAnonymous(mmap.range.path) || mmap.range.path == "[vdso]"))
    mapped->file_id = files_.Add(mmap);
}

size_t RecordedTasks::MappingsOf(uint32_t pid) {
  return ProcessOf(pid).space.size() + ProcessOf(pid).data_space.size();
}

void RecordedTasks::Forget(uint32_t pid) {
  mapping_count_ -= MappingsOf(pid);
  processes_.Forget(pid);
  ended_.erase(pid);
}

// A thread with no name is called as perf calls it.
pa_task RecordedTasks::TaskOf(const PerfSample& sample) {
  pa_task task = threads_.Describe(sample.pid, sample.tid);
  if (task.comm[0] == 0)
    (task.tid == 0 ? "swapper" : absl::StrCat(":", static_cast<int32_t>(task.tid)))
        .copy(task.comm, sizeof(task.comm));
  task.cgroup_id = sample.cgroup;
  if (task.pid == UINT32_MAX) task.pid = 0;
  if (task.tid == UINT32_MAX) task.tid = 0;
  return task;
}

}  // namespace pmuagent

#include "agent/collect/perf_data/recorded_tasks.h"

#include "agent/base/text.h"
#include "agent/target/process/mapped_files.h"

namespace pmuagent {
namespace {

constexpr size_t kMostMappings = 4'000'000;
constexpr size_t kCopiesPerRecord = 100;  // This keeps the work in step with the file's size.

size_t MappingsOf(const Process& process) {
  return process.space.size() + process.data_space.size() + 1;
}

}  // namespace

absl::Status RecordedTasks::Apply(StringView record, LoadBudget& budget) {
  ByteReader reader(record);
  const auto header = reader.Read<perf_event_header>();
  if (header.type == PERF_RECORD_COMM) {
    const auto [pid, tid] = reader.Read<std::array<uint32_t, 2>>();
    comms_[tid] = Printable(reader.CString().substr(0, 64));
    if ((header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0) Replace(pid, {});
  }
  if (header.type == PERF_RECORD_FORK) Fork(record);
  if (const std::optional<SideBandRecord> parsed = ParseSideBandRecord(record)) {
    if (parsed->kind == SideBandRecord::kMmap) Map(*parsed);
    if (parsed->kind == SideBandRecord::kMainThreadExit) ended_.insert(parsed->pid);
    if (parsed->kind == SideBandRecord::kCgroup)
      cgroups_[parsed->id] = Printable(parsed->range.path);
    RETURN_IF_ERROR(budget.Spend(record.size()));
  }
  // Other threads may outlive the main one, so a process is kept for as long as there is room.
  if (mapping_count_ > kMostMappings / 2) {
    for (const uint32_t pid : std::exchange(ended_, {})) Replace(pid, {});
  }
  if (copied_mappings_ > kMostMappings + ++record_count_ * kCopiesPerRecord)
    return absl::OutOfRangeError("its processes inherit more mappings than we can follow");
  if (mapping_count_ + comms_.size() <= kMostMappings) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat("it has more than the limit of ", kMostMappings, " mappings and threads"));
}

void RecordedTasks::Map(const SideBandRecord& mmap) {
  if (mmap.pid == UINT32_MAX) return kernel_.AddMapping(mmap.range);
  std::shared_ptr<Process>& shared = processes_[mmap.pid];
  if (shared.use_count() != 1) {
    shared = std::make_shared<Process>(ProcessOf(mmap.pid));
    copied_mappings_ += MappingsOf(*shared);
  }
  Process& process = *shared;
  AddressSpace& space = mmap.range.is_code ? process.space : process.data_space;
  mapping_count_ -= space.size();
  space.Map(mmap.range, ++sequence_);
  space.ForgetReplacedBefore(kNow);
  mapping_count_ += space.size();
  MappedFile* mapped = space.Find(mmap.range.start, kNow);
  if (mapped != nullptr && mmap.range.is_code &&
      (!IsAnonymous(mmap.range.path) || mmap.range.path == "[vdso]"))
    mapped->file_id = files_.Add(mmap);
}

void RecordedTasks::Fork(StringView record) {
  ByteReader reader(record);
  const auto header = reader.Read<perf_event_header>();
  const auto [pid, parent, tid, parent_tid] = reader.Read<std::array<uint32_t, 4>>();
  // perf makes up such a record for each task that was there before it, and lists its mappings.
  if (!reader.ok() || (header.misc & PERF_RECORD_MISC_FORK_EXEC) != 0 ||
      reader.Read<uint64_t>() == 0)
    return;
  if (const auto comm = comms_.find(parent_tid); comm != comms_.end())
    comms_.insert_or_assign(tid, std::string(comm->second));
  if (pid != parent) Replace(pid, processes_[parent]);
}

void RecordedTasks::Replace(uint32_t pid, std::shared_ptr<Process> process) {
  mapping_count_ -= MappingsOf(ProcessOf(pid));
  processes_[pid] = std::move(process);
  mapping_count_ += MappingsOf(ProcessOf(pid));
  ended_.erase(pid);
}

Task RecordedTasks::TaskOf(const PerfSample& sample) const {
  const auto comm = comms_.find(sample.tid);
  const auto cgroup = cgroups_.find(sample.cgroup);
  return {sample.pid == UINT32_MAX ? 0 : sample.pid, sample.tid == UINT32_MAX ? 0 : sample.tid,
          comm != comms_.end() ? comm->second
          : sample.tid == 0    ? "swapper"
                               : absl::StrCat(":", static_cast<int32_t>(sample.tid)),
          cgroup != cgroups_.end() ? cgroup->second : ""};
}

const Process& RecordedTasks::ProcessOf(uint32_t pid) const {
  static const Process kUnknown;
  const auto process = processes_.find(pid);
  return process == processes_.end() || !process->second ? kUnknown : *process->second;
}

}  // namespace pmuagent

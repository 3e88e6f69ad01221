#include "agent/tracing/code_repair.h"

#include <fcntl.h>
#include <sched.h>

#include <csignal>

#include <absl/container/flat_hash_set.h>
#include <bpf/bpf.h>

#include "agent/base/byte_reader.h"
#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr size_t kSideBytes = CopiedBreakpoints::kSideBytes;

// The bytes with those on each side of them, and with zeroes where there are none.
std::string ReadWithSides(const Fd& file, uint64_t start, size_t count) {
  std::string bytes = start >= kSideBytes ? ReadAt(file, start - kSideBytes, kSideBytes) : "";
  bytes.resize(kSideBytes);
  bytes += ReadAt(file, start, count + kSideBytes);
  bytes.resize(count + 2 * kSideBytes);
  return bytes;
}

// Its calls may block, so it is made and used on the reader's helper thread.
class ProcessCode {
 public:
  ProcessCode(const ProcFs& proc, uint32_t pid, const CopiedBreakpoints& breakpoints)
      : breakpoints_(breakpoints) {
    const std::string folder = proc.LiveFolder(pid).value_or(proc.Folder(pid));
    memory_ = Fd(open((folder + "/mem").c_str(), O_RDWR | O_CLOEXEC));
    ranges_ = ParseMappedRanges(ReadFile(folder + "/maps").value_or(""));
    std::erase_if(ranges_, [](const MappedRange& range) {
      return range.inode != 0 && !range.path.ends_with(" (deleted)");
    });
    std::ranges::sort(ranges_, {},
                      [](const MappedRange& range) { return range.end - range.start; });
    for (const uint64_t mark : breakpoints.Marks()) marks_.insert(mark);
  }

  // Each of these returns whether it has taken a breakpoint out.
  bool RepairHit(uint64_t address) const {
    constexpr uint64_t kReach = 64 << 20;
    const auto around = ReadWithSides(memory_, address, kBreakpoint.size());
    const bool has_repaired = Restore(address, breakpoints_.OriginalOf(around, true));
    for (const MappedRange& range : ranges_) {
      if (address >= range.start && address < range.end)
        RepairRange(std::max(range.start, address - std::min(address, kReach)),
                    std::min(range.end, address + kReach));
    }
    return has_repaired;
  }

  bool RepairRange(uint64_t start, uint64_t end) const {
    constexpr uint64_t kBytesAtOnce = 1 << 20;
    bool has_repaired = false;
    for (; start < end; start += kBytesAtOnce) {
      const size_t count = std::min(kBytesAtOnce, end - start);
      const std::string bytes = ReadWithSides(memory_, start, count + kBreakpoint.size());
      const StringView all = bytes;
      for (size_t at = kSideBytes; (at = all.find(kBreakpoint, at)) < kSideBytes + count; ++at) {
        const auto is_mark = [&](size_t from) {
          return marks_.contains(ByteReader(all.substr(from)).Read<uint64_t>());
        };
        if (!is_mark(at) && !is_mark(at + kBreakpoint.size() - 8)) continue;
        const StringView around = all.substr(at - kSideBytes, CopiedBreakpoints::kAroundBytes);
        has_repaired |= Restore(start + at - kSideBytes, breakpoints_.OriginalOf(around, false));
      }
    }
    return has_repaired;
  }

  // Searches memory that is not a file's, from the smallest mapping on, until `budget` is spent.
  bool RepairMappings(const auto& may_be_copy, uint64_t budget) const {
    bool has_repaired = false;
    for (const MappedRange& range : ranges_) {
      if (!may_be_copy(range)) continue;
      const uint64_t count = std::min(range.end - range.start, budget);
      has_repaired |= RepairRange(range.start, range.start + count);
      budget -= count;
    }
    return has_repaired;
  }

  bool HasFileAt(uint64_t address) const {
    return std::ranges::none_of(ranges_, [&](const MappedRange& range) {
      return address >= range.start && address < range.end;
    });
  }

 private:
  bool Restore(uint64_t address, const std::optional<std::string>& original) const {
    return original && pwrite(memory_.get(), original->data(), original->size(),
                              static_cast<off_t>(address)) > 0;
  }

  const CopiedBreakpoints& breakpoints_;
  absl::flat_hash_set<uint64_t> marks_;
  Fd memory_;
  std::vector<MappedRange> ranges_;
};

// A copy that is to be copied once more lies in memory that is at least as large as the code.
bool RepairMover(const ProcessCode& code, const pa_code_mover& mover) {
  constexpr uint64_t kMostSearchedBytes = 512 << 20;
  const auto& [start, end] = mover.replaced;
  if (end == 0) return code.RepairHit(mover.copy.start);
  if (!code.HasFileAt(start) && code.RepairRange(start, end)) return true;
  const auto may_be_copy = [size = end - start](const MappedRange& range) {
    return (range.is_writable || range.is_code) && range.end - range.start >= size;
  };
  return code.RepairRange(mover.copy.start, mover.copy.end) ||
         code.RepairMappings(may_be_copy, kMostSearchedBytes);
}

}  // namespace

absl::Status CodeRepair::NoteProbes(const TargetFile& file, const std::vector<uint64_t>& offsets) {
  const struct stat& status = file.version.status;
  const auto read = [source = file.file, offsets] {
    std::vector<std::string> all;
    all.reserve(offsets.size());
    for (const uint64_t offset : offsets)
      all.push_back(ReadWithSides(*source, offset, kBreakpoint.size()));
    return all;
  };
  const auto around = reader_.Open({Blocker::kFileSystem, status.st_dev}, read);
  if (!around)
    return Failure("cannot read ", file.path, " where it is to be probed; check its file system");
  const std::lock_guard lock(mutex_);
  const int files = bpf_.MapFd("probed_files");
  const uint64_t size = status.st_size;
  pa_span span{UINT64_MAX, 0};
  bpf_map_lookup_elem(files, &size, &span);
  for (size_t index = 0; index < offsets.size(); ++index) {
    breakpoints_.Add(status.st_ino ^ uint64_t{status.st_dev} << 40, offsets[index],
                     (*around)[index]);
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

void CodeRepair::WaitUntilStopped(uint32_t pid) const {
  for (const uint64_t deadline_ns = MonotonicNs() + kNsPerSecond; MonotonicNs() < deadline_ns;) {
    const std::vector<std::string> state = proc_.StatusField(pid, "State");
    if (state.empty() || state.front() == "T" || state.front() == "t") return;
    usleep(1000);
  }
}

void CodeRepair::Repair(TargetReader& reader, const pa_code_mover& mover) {
  const auto repair = [proc = proc_, mover, breakpoints = breakpoints_] {
    return RepairMover(ProcessCode(proc, mover.pid, breakpoints), mover);
  };
  if (reader.Open({Blocker::kProcess, mover.pid}, repair).value_or(false))
    repaired_.insert(mover.pid);
}

// Removing its entry lets a thread go on. Until then, BPF may still give up waiting and stop it.
void CodeRepair::RepairWaitingProcesses(TargetReader& reader) {
  const int map = bpf_.MapFd("code_movers");
  for (uint32_t tid = 0; bpf_map_get_next_key(map, nullptr, &tid) == 0;) {
    const std::lock_guard lock(mutex_);
    pa_code_mover mover{};
    if (bpf_map_lookup_elem(map, &tid, &mover) != 0) continue;
    if (mover.is_stopped == 0) Repair(reader, mover);
    if (bpf_map_lookup_and_delete_elem(map, &tid, &mover) != 0) return;
    if (mover.is_stopped == 0) continue;
    WaitUntilStopped(mover.pid);
    Repair(reader, mover);
    kill(static_cast<pid_t>(mover.pid), SIGCONT);
  }
}

// A thread that is held keeps its CPU to itself, and on a busy host the scheduler would leave ours
// waiting there. So there are two, which share no CPU.
void CodeRepair::Start(Sandbox& sandbox) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::array<cpu_set_t, 2> halves{};
  for (int cpu = 0, count = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &halves[count++ % 2]);
  }
  for (const cpu_set_t& cpus : halves) {
    const auto reader = std::make_shared<std::optional<TargetReader>>();
    threads_.emplace_back("pmuagent-repair", std::vector<int>{}, [this, &sandbox, cpus, reader] {
      if (!*reader) sched_setaffinity(0, sizeof(cpus), &cpus);
      RepairWaitingProcesses(*reader ? **reader : reader->emplace(sandbox));
      return 20 * kNsPerMs;
    });
  }
}

std::set<uint32_t> CodeRepair::Stop() {
  threads_.clear();
  RepairWaitingProcesses(reader_);
  return std::exchange(repaired_, {});
}

void CodeRepair::RepairIdleCopies(const std::vector<uint32_t>& pids) {
  const std::lock_guard lock(mutex_);
  const uint64_t budget = (uint64_t{128} << 20) / std::max<size_t>(pids.size(), 1);
  for (const uint32_t pid : pids) {
    const auto repair = [proc = proc_, pid, budget, breakpoints = breakpoints_] {
      return ProcessCode(proc, pid, breakpoints)
          .RepairMappings(std::mem_fn(&MappedRange::is_code), budget);
    };
    if (reader_.Open({Blocker::kProcess, pid}, repair).value_or(false)) repaired_.insert(pid);
  }
}

}  // namespace pmuagent

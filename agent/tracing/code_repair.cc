#include "agent/tracing/code_repair.h"

#include <fcntl.h>

#include <csignal>

#include <bpf/bpf.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/process/mapped_files.h"
#include "pmuagent/probes.h"

namespace pmuagent {
namespace {

constexpr size_t kCodePageBytes = 4096;
#ifdef PA_X86_64
constexpr StringView kBreakpoint = "\xcc";
#else
constexpr StringView kBreakpoint("\xa0\x00\x20\xd4", 4);
#endif

// A copy may begin or end within a page, so only the bytes around a probe are compared. They are
// the file's, except for the breakpoints of other probes.
bool IsCopiedBreakpoint(StringView copy, const ProbedPage& page, size_t probe) {
  constexpr size_t kComparedBytes = 32;
  if (copy.substr(probe, kBreakpoint.size()) != kBreakpoint) return false;
  const size_t end = std::min(page.bytes.size(), probe + kComparedBytes);
  for (size_t at = probe - std::min(probe, kComparedBytes); at < end; at += kBreakpoint.size()) {
    const StringView copied = copy.substr(at, kBreakpoint.size());
    if (copied != kBreakpoint && copied != StringView(page.bytes).substr(at, kBreakpoint.size()))
      return false;
  }
  return true;
}

// Returns whether there was a breakpoint to take out.
bool RepairRange(const Fd& memory, uint64_t start, uint64_t end,
                 const std::vector<ProbedPage>& pages) {
  constexpr uint64_t kBytesAtOnce = 256 * kCodePageBytes;
  bool has_repaired = false;
  for (; start < end; start += kBytesAtOnce) {
    const std::string bytes = ReadAt(memory, start, std::min(kBytesAtOnce, end - start));
    for (size_t at = 0; at + kCodePageBytes <= bytes.size(); at += kCodePageBytes) {
      for (const ProbedPage& page : pages) {
        for (const size_t probe : page.probes) {
          if (!IsCopiedBreakpoint(StringView(bytes).substr(at, kCodePageBytes), page, probe))
            continue;
          has_repaired |= pwrite(memory.get(), &page.bytes[probe], kBreakpoint.size(),
                                 static_cast<off_t>(start + at + probe)) > 0;
        }
      }
    }
  }
  return has_repaired;
}

// The copy is in the code's place already, or else it lies in other memory and is about to be
// copied there. That memory is about as large as the code, so the smallest that fits comes first.
bool RepairProcess(const ProcFs& proc, uint32_t pid, const pa_span& replaced,
                   const std::vector<ProbedPage>& pages) {
  constexpr uint64_t kMostSearchedBytes = 512 << 20;
  const std::string folder = proc.LiveFolder(pid).value_or(proc.Folder(pid));
  const Fd memory(open((folder + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  if (RepairRange(memory, replaced.start, replaced.end, pages)) return true;
  std::multimap<uint64_t, uint64_t> starts_by_size;
  for (const MappedRange& range : ParseMappedRanges(ReadFile(folder + "/maps").value_or(""))) {
    if ((range.inode == 0 || range.path.ends_with(" (deleted)")) && range.is_writable)
      starts_by_size.emplace(range.end - range.start, range.start);
  }
  uint64_t searched = 0;
  bool has_repaired = false;
  for (auto range = starts_by_size.lower_bound(replaced.end - replaced.start);
       range != starts_by_size.end() && searched < kMostSearchedBytes; ++range) {
    const auto [size, start] = *range;
    has_repaired |= RepairRange(memory, start, start + std::min(size, kMostSearchedBytes), pages);
    searched += size;
  }
  return has_repaired;
}

}  // namespace

absl::Status CodeRepair::NoteProbe(const TargetFile& file, uint64_t offset) {
  const struct stat& status = file.version.status;
  const uint64_t page_start = offset - offset % kCodePageBytes;
  ProbedPage& page = pages_[{status.st_dev, status.st_ino, page_start}];
  if (page.bytes.empty()) {
    const auto read = [source = file.file, page_start] {
      return ReadAt(*source, page_start, kCodePageBytes);
    };
    page.bytes = reader_.Open({Blocker::kFileSystem, status.st_dev}, read).value_or("");
  }
  if (offset - page_start + kBreakpoint.size() > page.bytes.size())
    return Failure("cannot read ", file.path, " where it is to be probed; check the file");
  page.probes.insert(offset - page_start);
  const int map = bpf_.MapFd("probed_files");
  const uint64_t size = status.st_size;
  pa_span span{offset, offset};
  bpf_map_lookup_elem(map, &size, &span);
  span = {std::min<uint64_t>(span.start, offset), std::max<uint64_t>(span.end, offset + 1)};
  const int error = bpf_map_update_elem(map, &size, &span, BPF_ANY);
  return error != 0 ? BpfFailure("watch a probed file", -error) : absl::OkStatus();
}

void CodeRepair::WaitUntilStopped(uint32_t pid) const {
  for (const uint64_t deadline_ns = MonotonicNs() + kNsPerSecond; MonotonicNs() < deadline_ns;) {
    const std::vector<std::string> state = proc_.StatusField(pid, "State");
    if (state.empty() || state.front() == "T" || state.front() == "t") return;
    usleep(1000);
  }
}

void CodeRepair::RepairStoppedProcesses() {
  const int map = bpf_.MapFd("code_movers");
  std::vector<uint32_t> pids;
  for (uint32_t pid = 0; bpf_map_get_next_key(map, pids.empty() ? nullptr : &pid, &pid) == 0;)
    pids.push_back(pid);
  for (const uint32_t pid : pids) {
    pa_code_mover mover{};
    bpf_map_lookup_elem(map, &pid, &mover);
    if (mover.is_stopped == 0) {
      if (!proc_.LiveFolder(pid)) bpf_map_delete_elem(map, &pid);
      continue;
    }
    WaitUntilStopped(pid);
    std::vector<ProbedPage> pages;
    pages.reserve(pages_.size());
    for (const auto& [key, page] : pages_) pages.push_back(page);
    const auto repair = [proc = proc_, pid, replaced = mover.replaced, pages] {
      return RepairProcess(proc, pid, replaced, pages);
    };
    if (reader_.Open({Blocker::kProcess, pid}, repair).value_or(false)) {
      repaired_.insert(pid);
      bpf_map_delete_elem(map, &pid);
    } else {
      mover.is_stopped = 0;
      bpf_map_update_elem(map, &pid, &mover, BPF_ANY);
    }
    kill(static_cast<pid_t>(pid), SIGCONT);
  }
}

}  // namespace pmuagent

#include "agent/collect/tracing/probed_memory.h"

#include <fcntl.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/text.h"

namespace pmuagent {

std::string ReadWithSides(const Fd& file, uint64_t start, size_t count) {
  std::string bytes = start >= kSideBytes ? ReadAt(file, start - kSideBytes, kSideBytes) : "";
  bytes.resize(kSideBytes);
  bytes += ReadAt(file, start, count + kSideBytes);
  bytes.resize(count + 2 * kSideBytes);
  return bytes;
}

bool IsOwn(const MappedRange& range) {
  return range.inode == 0 || range.path.ends_with(" (deleted)");
}

ProbedMemory::ProbedMemory(const ProcFs& proc, uint32_t pid)
    : deadline_ns_(MonotonicNs() + 10 * kNsPerSecond) {
  const std::string folder = proc.LiveFolder(pid).value_or(proc.Folder(pid));
  file_ = Fd(open((folder + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  ranges_ = ParseMappedRanges(ReadFile(folder + "/maps").value_or(""));
  std::ranges::sort(ranges_, {}, [](const MappedRange& range) { return range.end - range.start; });
}

std::string ProbedMemory::Read(uint64_t address, size_t count) const {
  return ReadAt(file_, address, count);
}

std::string ProbedMemory::Around(uint64_t address) const {
  return ReadWithSides(file_, address, kBreakpoint.size());
}

bool ProbedMemory::Write(uint64_t address, StringView bytes) const {
  return MonotonicNs() < deadline_ns_ + 5 * kNsPerSecond &&
         pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) > 0;
}

// Under overlayfs a process has another inode than the agent sees, so the name will do as well.
ProbedMemory::Sites ProbedMemory::SitesOf(const CopiedBreakpoints& breakpoints, pa_span within,
                                          bool may_be_data) const {
  constexpr size_t kMostSites = 4096;  // A process may map a file any number of times.
  Sites sites;
  for (const MappedRange& range : ranges_) {
    if (range.inode == 0 || (!range.is_code && !may_be_data) || sites.size() >= kMostSites)
      continue;
    for (const auto& [place, probe] : breakpoints.probes()) {
      const uint64_t address = range.start - range.offset + probe.offset;
      if (address >= std::max<uint64_t>(range.start, within.start) &&
          address < std::min<uint64_t>(range.end, within.end) &&
          (range.inode == probe.inode || BaseName(range.path) == probe.file_name))
        sites[address] = &probe;
    }
  }
  return sites;
}

// A file's data may begin on the page where its code ends, so that page is mapped a second time.
// Only the mapping that is in line with executable code of the file is code.
bool ProbedMemory::IsWritableCode(uint64_t address) const {
  const auto own = std::ranges::find_if(ranges_, [&](const MappedRange& range) {
    return address >= range.start && address < range.end;
  });
  return own != ranges_.end() && own->is_writable &&
         std::ranges::any_of(ranges_, [&](const MappedRange& range) {
           return range.is_code && range.inode == own->inode &&
                  range.start - range.offset == own->start - own->offset;
         });
}

// A process may end or call exec between two reads, and the zeroes that then stand for its code are
// no hook.
bool ProbedMemory::IsRewritten(uint64_t site, const CopiedBreakpoints::Probe& probe) const {
  return probe.IsRewrittenIn(Around(site)) && !Read(site, 1).empty();
}

void ProbedMemory::ForEachPiece(const Area& area, const Visitor& visit) const {
  constexpr uint64_t kBytesAtOnce = 1 << 20;
  uint64_t budget_bytes = area.most_bytes;
  for (const MappedRange& range : ranges_) {
    if (!area.has(range)) continue;
    const uint64_t end = std::min<uint64_t>(range.end, area.within.end);
    for (uint64_t start = std::max<uint64_t>(range.start, area.within.start);
         start < end && budget_bytes != 0 && MonotonicNs() < deadline_ns_;) {
      const uint64_t count = std::min({kBytesAtOnce, end - start, budget_bytes});
      visit(start, ReadWithSides(file_, start, count));
      start += count;
      budget_bytes -= count;
    }
  }
}

void ProbedMemory::ForEachBreakpoint(const Area& area, const Visitor& visit) const {
  ForEachPiece(area, [&](uint64_t start, StringView piece) {
    const StringView searched = piece.substr(0, piece.size() - kSideBytes);
    size_t count = 0;
    for (size_t at = kSideBytes; (at = searched.find(kBreakpoint, at)) != StringView::npos; ++at) {
      if (++count % 1024 == 0 && MonotonicNs() >= deadline_ns_) return;
      visit(start + at - kSideBytes, piece.substr(at - kSideBytes, kAroundBytes));
    }
  });
}

}  // namespace pmuagent

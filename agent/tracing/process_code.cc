#include "agent/tracing/process_code.h"

#include <fcntl.h>

#include <absl/container/flat_hash_set.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"
#include "agent/base/text.h"

namespace pmuagent {
namespace {

constexpr size_t kSideBytes = CopiedBreakpoints::kSideBytes;
constexpr uint64_t kMostSearchedBytes = 512 << 20;

}  // namespace

std::string ReadWithSides(const Fd& file, uint64_t start, size_t count) {
  std::string bytes = start >= kSideBytes ? ReadAt(file, start - kSideBytes, kSideBytes) : "";
  bytes.resize(kSideBytes);
  bytes += ReadAt(file, start, count + kSideBytes);
  bytes.resize(count + 2 * kSideBytes);
  return bytes;
}

ProcessCode::ProcessCode(const ProcFs& proc, uint32_t pid, const CopiedBreakpoints& breakpoints)
    : breakpoints_(breakpoints) {
  const std::string folder = proc.LiveFolder(pid).value_or(proc.Folder(pid));
  memory_ = Fd(open((folder + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  for (const MappedRange& range : ParseMappedRanges(ReadFile(folder + "/maps").value_or(""))) {
    if (range.inode != 0) file_ranges_.push_back(range);
    if (range.inode == 0 || range.path.ends_with(" (deleted)")) own_ranges_.push_back(range);
  }
  std::ranges::sort(own_ranges_, {},
                    [](const MappedRange& range) { return range.end - range.start; });
  const std::vector<uint64_t> marks = breakpoints.Marks();
  in_whole_copy_ = [&breakpoints, marks = absl::flat_hash_set<uint64_t>(
                                      marks.begin(), marks.end())](StringView around) {
    const auto is_mark = [&](size_t from) {
      return marks.contains(ByteReader(around.substr(from)).Read<uint64_t>());
    };
    return is_mark(kSideBytes) || is_mark(kSideBytes + kBreakpoint.size() - 8)
               ? breakpoints.OriginalOf(around, false)
               : std::nullopt;
  };
}

// Under overlayfs a process has another inode than the agent sees, so the name will do as well.
ProcessCode::Sites ProcessCode::SitesIn(pa_span span, bool may_be_data) const {
  Sites sites;
  for (const MappedRange& range : file_ranges_) {
    if (!range.is_code && !may_be_data) continue;
    for (const auto& [place, probe] : breakpoints_.probes()) {
      const uint64_t address = range.start - range.offset + probe.offset;
      if (address >= std::max<uint64_t>(range.start, span.start) &&
          address < std::min<uint64_t>(range.end, span.end) &&
          (range.inode == probe.inode || BaseName(range.path) == probe.file_name))
        sites[address] = &probe;
    }
  }
  return sites;
}

bool ProcessCode::IsRewritten() const {
  return std::ranges::any_of(SitesIn({0, UINT64_MAX}, false), [&](const auto& site) {
    return site.second->IsRewrittenIn(ReadWithSides(memory_, site.first, kBreakpoint.size()));
  });
}

bool ProcessCode::Repair(const pa_hold& hold) const {
  if (hold.reason == PA_RUNS_COPY) return RepairHit(hold.copy.start);
  if (hold.reason == PA_REWRITES_CODE) return RepairHook(hold.probed);
  if (hold.reason == PA_MOVES_CODE) return RepairMove(hold);
  return RepairCopyIn(hold.copy);
}

bool ProcessCode::RepairIdleCopies(uint64_t budget_bytes) const {
  return RepairMappings(&MappedRange::is_code, budget_bytes, in_whole_copy_);
}

bool ProcessCode::RepairHit(uint64_t address) const {
  constexpr uint64_t kReach = 64 << 20;
  const auto around = ReadWithSides(memory_, address, kBreakpoint.size());
  const bool has_repaired = Restore(address, breakpoints_.OriginalOf(around, true));
  RepairCopyIn({address - std::min(address, kReach), address + kReach});
  return has_repaired;
}

// A copy that is to be copied once more lies in memory that is at least as large as the code.
bool ProcessCode::RepairMove(const pa_hold& hold) const {
  if (RepairCopyIn(hold.probed)) return true;
  const auto may_be_copy = [size = hold.probed.end - hold.probed.start](const MappedRange& range) {
    return (range.is_writable || range.is_code) && range.end - range.start >= size;
  };
  return RepairCopyIn(hold.copy) || RepairMappings(may_be_copy, kMostSearchedBytes, in_whole_copy_);
}

// The library may have copied a function's first instructions already: to a trampoline, and to the
// heap so as to put them back later. A short match in much data could be chance.
bool ProcessCode::RepairHook(pa_span rewritten) const {
  const Sites sites = SitesIn(rewritten, true);
  if (sites.empty()) return false;
  const auto copies_of = [&](size_t least_bytes) {
    return [&sites, least_bytes](StringView around) {
      std::optional<std::string> original;
      size_t longest = least_bytes - 1;
      for (const auto& [address, probe] : sites) {
        const size_t bytes = probe->CopiedBytesIn(around);
        if (bytes > longest) original = probe->Instruction();
        longest = std::max(longest, bytes);
      }
      return original;
    };
  };
  // Other processes may share the memory of a deleted file.
  const auto is_data = [](const MappedRange& range) {
    return range.is_writable && range.inode == 0;
  };
  RepairMappings(&MappedRange::is_code, 64 << 20, copies_of(kJumpBytes));
  RepairMappings(is_data, 64 << 20, copies_of(8));
  RepairMappings(is_data, 4 << 20, copies_of(5));
  bool has_repaired = false;
  for (const auto& [address, probe] : sites) {
    if (ReadAt(memory_, address, kBreakpoint.size()) == kBreakpoint)
      has_repaired |= Restore(address, probe->Instruction());
  }
  return has_repaired;
}

// The span is as the process has named it, so it may be of any length.
bool ProcessCode::RepairCopyIn(pa_span span) const {
  bool has_repaired = false;
  uint64_t budget_bytes = kMostSearchedBytes;
  for (const MappedRange& range : own_ranges_) {
    const uint64_t start = std::max<uint64_t>(range.start, span.start);
    const uint64_t end = std::min<uint64_t>({range.end, span.end, start + budget_bytes});
    if (start >= end) continue;
    has_repaired |= RepairSpan({start, end}, in_whole_copy_);
    budget_bytes -= end - start;
  }
  return has_repaired;
}

bool ProcessCode::RepairSpan(pa_span span, const Recognizer& recognize) const {
  constexpr uint64_t kBytesAtOnce = 1 << 20;
  bool has_repaired = false;
  for (uint64_t start = span.start; start < span.end; start += kBytesAtOnce) {
    const size_t count = std::min<uint64_t>(kBytesAtOnce, span.end - start);
    const std::string bytes = ReadWithSides(memory_, start, count + kBreakpoint.size());
    const StringView all = bytes;
    for (size_t at = kSideBytes; (at = all.find(kBreakpoint, at)) < kSideBytes + count; ++at) {
      has_repaired |=
          Restore(start + at - kSideBytes,
                  recognize(all.substr(at - kSideBytes, CopiedBreakpoints::kAroundBytes)));
    }
  }
  return has_repaired;
}

bool ProcessCode::RepairMappings(const std::function<bool(const MappedRange&)>& may_be_copy,
                                 uint64_t budget_bytes, const Recognizer& recognize) const {
  bool has_repaired = false;
  for (const MappedRange& range : own_ranges_) {
    if (!may_be_copy(range)) continue;
    const uint64_t count = std::min(range.end - range.start, budget_bytes);
    has_repaired |= RepairSpan({range.start, range.start + count}, recognize);
    budget_bytes -= count;
  }
  return has_repaired;
}

bool ProcessCode::Restore(uint64_t address, const std::optional<std::string>& original) const {
  return original &&
         pwrite(memory_.get(), original->data(), original->size(), static_cast<off_t>(address)) > 0;
}

}  // namespace pmuagent

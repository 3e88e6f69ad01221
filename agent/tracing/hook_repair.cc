// Such a copy has as few as five bytes, which other data can have by chance. So it counts only if
// the program shows that it has a use for those very bytes.
#include "agent/tracing/hook_repair.h"

#include <set>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/tracing/trampoline.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMostHookBytes = 128 << 20;
constexpr bool kIsX86 = kBreakpoint.size() == 1;

// Bytes that equal those around the breakpoint at `site`.
struct Match {
  uint64_t address;  // Of its breakpoint.
  uint64_t site;
  CopiedBreakpoints::Extent extent;
  bool jumps_back;  // A library that has misread the code may have changed all but two bytes.
  bool is_telling;  // It has more kinds of bytes than padding or a small number has.
};

// For each address that is sought, the first few places that refer to it.
using References = absl::flat_hash_map<uint64_t, std::vector<uint64_t>>;

void Note(References& references, uint64_t address, uint64_t place) {
  const auto sought = references.find(address);
  if (sought != references.end() && sought->second.size() < 8) sought->second.push_back(place);
}

// What is in shared memory is not one process's alone.
bool MayHoldCopy(const MappedRange& range) {
  return !range.is_shared && (range.is_code ? IsOwn(range) : range.is_writable);
}

// Several functions may begin alike, so a place can have several matches. The best come first.
std::vector<Match> FindMatches(const ProbedMemory& memory, const ProbedMemory::Sites& sites) {
  constexpr size_t kMostMatches = 16384;
  std::vector<Match> matches;
  const auto compare = [&](uint64_t address, StringView around) {
    if (around.substr(kSideBytes + 1, 2) == "\xcc\xcc") return;  // Code is padded with these.
    for (const auto& [site, probe] : sites) {
      const CopiedBreakpoints::Extent extent = probe->CopyIn(around);
      const bool jumps_back = kIsX86 && extent.from_breakpoint >= 2 &&
                              JumpsBackX86({address, around.substr(kSideBytes)}, site);
      if ((!jumps_back && extent.size() < kJumpBytes) || matches.size() == kMostMatches) continue;
      const StringView same = around.substr(kSideBytes - extent.before, extent.size());
      matches.push_back(
          {address, site, extent, jumps_back, std::set(same.begin(), same.end()).size() >= 4});
    }
  };
  memory.ForEachBreakpoint({MayHoldCopy, kMostHookBytes}, compare);
  std::ranges::stable_sort(matches, std::greater(), [](const Match& match) {
    return std::pair(match.jumps_back, match.extent.size());
  });
  return matches;
}

// A better match, or the repair of a whole trampoline, may have taken the breakpoint out already.
void Mend(const ProbedMemory& memory, const Match& match, const CopiedBreakpoints::Probe& probe) {
  const std::string bytes = memory.Read(match.address, 2 * kSideBytes);
  if (!absl::StartsWith(bytes, kBreakpoint)) return;
  const PlacedCode copy{match.address, bytes};
  const PlacedCode function{match.site, StringView(probe.original).substr(kSideBytes)};
  memory.Write(match.address,
               kIsX86 ? MendTrampolineX86(copy, function) : MendTrampolineArm64(copy, function));
}

// A library's record of a hook has the function's address, and the saved bytes or a pointer to
// them.
bool HasFunctionBeside(const ProbedMemory& memory, uint64_t address, uint64_t site) {
  constexpr uint64_t kReach = 128;
  const uint64_t middle = address / 8 * 8;
  const std::string bytes = memory.Read(middle - kReach, kReach) + memory.Read(middle, kReach);
  for (ByteReader words(bytes); words.remaining() >= 8;) {
    if (site - words.Read<uint64_t>() <= kSideBytes) return true;
  }
  return false;
}

// Where the copy could begin. A trampoline may have a landing pad of four bytes before it.
std::vector<uint64_t> StartsOf(const Match& match) {
  std::vector<uint64_t> starts = {match.address - match.extent.before - 4};
  for (size_t before = 0; before <= match.extent.before; ++before) {
    if (before + match.extent.from_breakpoint >= kJumpBytes)
      starts.push_back(match.address - before);
  }
  return starts;
}

// An x86 instruction names a static variable by its address, or by its distance from the
// instruction's end. That code is in the file that is mapped next below the variable.
void FindInCode(const ProbedMemory& memory, References& references) {
  const auto file_below = [&](uint64_t address) {
    const MappedRange* nearest = nullptr;
    for (const MappedRange& range : memory.ranges()) {
      if (range.inode != 0 && range.start <= address &&
          (nearest == nullptr || range.start > nearest->start))
        nearest = &range;
    }
    return nearest != nullptr ? nearest->inode : 0;
  };
  absl::flat_hash_set<uint64_t> inodes;
  for (const auto& [address, places] : references) inodes.insert(file_below(address));
  const auto is_their_code = [&](const MappedRange& range) {
    return range.is_code && range.inode != 0 && inodes.contains(range.inode);
  };
  memory.ForEachPiece({is_their_code, kMostHookBytes}, [&](uint64_t start, StringView piece) {
    for (size_t at = kSideBytes; at < piece.size() - kSideBytes; ++at) {
      const uint64_t place = start + at - kSideBytes;
      const auto operand = ByteReader(piece, at).Read<int32_t>();
      Note(references, place + sizeof(operand) + operand, place);
      Note(references, operand, place);
    }
  });
}

void FindInData(const ProbedMemory& memory, References& references) {
  memory.ForEachPiece({MayHoldCopy, kMostHookBytes}, [&](uint64_t start, StringView piece) {
    for (size_t at = kSideBytes; at < piece.size() - kSideBytes; at += 8)
      Note(references, ByteReader(piece, at).Read<uint64_t>(), start + at - kSideBytes);
  });
}

References ReferencesTo(const std::vector<Match>& matches) {
  References references;
  for (const Match& match : matches) {
    for (const uint64_t start : StartsOf(match)) references[start];
  }
  return references;
}

// A pointer to bytes such as those of a small number proves nothing, unless a hook's record has it.
bool IsInUse(const ProbedMemory& memory, const Match& match, const References& references) {
  const auto proves_it = [&](uint64_t place) {
    return match.is_telling || HasFunctionBeside(memory, place, match.site);
  };
  return std::ranges::any_of(StartsOf(match), [&](uint64_t start) {
    return std::ranges::any_of(references.at(start), proves_it);
  });
}

}  // namespace

void RepairHook(const ProbedMemory& memory, const CopiedBreakpoints& breakpoints, pa_span writable,
                const std::vector<uint64_t>& registers) {
  const ProbedMemory::Sites sites = memory.SitesOf(breakpoints, {0, UINT64_MAX}, true);
  constexpr size_t kMostSoughtInCode = 64;
  std::vector<Match> matches = FindMatches(memory, sites);
  const auto repair_if = [&](const auto& is_copy) {
    std::erase_if(matches, [&](const Match& match) {
      if (!is_copy(match)) return false;
      Mend(memory, match, *sites.at(match.site));
      return true;
    });
  };
  repair_if([&](const Match& match) {
    return match.jumps_back || HasFunctionBeside(memory, match.address, match.site);
  });
  References references = ReferencesTo(matches);
  const auto is_in_use = [&](const Match& match) { return IsInUse(memory, match, references); };
  for (const uint64_t value : registers) Note(references, value, 0);
  if (!matches.empty()) FindInData(memory, references);
  repair_if(is_in_use);
  std::erase_if(matches, std::not_fn(&Match::is_telling));
  matches.resize(kIsX86 ? std::min(matches.size(), kMostSoughtInCode) : 0);
  references = ReferencesTo(matches);
  FindInCode(memory, references);
  repair_if(is_in_use);
  for (const auto& [address, probe] : memory.SitesOf(breakpoints, writable, true)) {
    if (memory.Read(address, kBreakpoint.size()) == kBreakpoint)
      memory.Write(address, probe->Instruction());
  }
}

}  // namespace pmuagent

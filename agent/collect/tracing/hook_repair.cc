// Such a copy has as few as five bytes, which other data can have by chance. So it counts only if
// the program shows that it has a use for those very bytes.
#include "agent/collect/tracing/hook_repair.h"

#include <set>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/collect/tracing/trampoline.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMostHookBytes = 128 << 20;
constexpr uint64_t kMostBytesBeforeProbe = 15;
constexpr uint64_t kNoProof = UINT64_MAX;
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

PlacedCode FunctionAt(uint64_t site, const CopiedBreakpoints::Probe& probe) {
  return {site, StringView(probe.original).substr(kSideBytes)};
}

// Several functions may begin alike, so a place can have several matches. The best come first.
std::vector<Match> FindMatches(const ProbedMemory& memory, const ProbedMemory::Sites& sites,
                               pa_span writable) {
  constexpr size_t kMostMatches = 16384;
  constexpr auto kJumpsBack = kIsX86 ? JumpsBackX86 : JumpsBackArm64;
  std::vector<Match> matches;
  const auto compare = [&](uint64_t address, StringView around) {
    // Code is padded with these. The first may still be the return of a short function.
    if (around.substr(kSideBytes - 2, 5) == "\xcc\xcc\xcc\xcc\xcc") return;
    for (const auto& [site, probe] : sites) {
      const CopiedBreakpoints::Extent extent = probe->CopyIn(around);
      if (extent.size() < 2 || matches.size() == kMostMatches) continue;
      const StringView same = around.substr(kSideBytes - extent.before, extent.size());
      const bool is_telling =
          same.size() >= kJumpBytes && std::set(same.begin(), same.end()).size() >= 4;
      const bool jumps_back =
          (extent.from_breakpoint >= 2 || is_telling) &&
          kJumpsBack({address, around.substr(kSideBytes)}, FunctionAt(site, *probe));
      if (jumps_back || same.size() >= kJumpBytes)
        matches.push_back({address, site, extent, jumps_back, is_telling});
    }
  };
  memory.ForEachBreakpoint({MayHoldCopy, kMostHookBytes}, compare);
  std::ranges::stable_sort(matches, std::greater(), [&](const Match& match) {
    return std::tuple(match.jumps_back, match.extent.size(),
                      match.site >= writable.start && match.site < writable.end);
  });
  return matches;
}

// A better match, or the repair of a whole trampoline, may have taken the breakpoint out already.
void Mend(const ProbedMemory& memory, const Match& match, const CopiedBreakpoints::Probe& probe) {
  const std::string bytes = memory.Read(match.address, 2 * kSideBytes);
  if (!absl::StartsWith(bytes, kBreakpoint)) return;
  constexpr auto kMend = kIsX86 ? MendTrampolineX86 : MendTrampolineArm64;
  memory.Write(match.address, kMend({match.address, bytes}, FunctionAt(match.site, probe)));
}

// A library's record of a hook has the function's address, and the saved bytes or a pointer to
// them. Records may lie side by side, so this is how far `address` is from the function's.
uint64_t DistanceToFunction(const ProbedMemory& memory, uint64_t address, uint64_t site) {
  constexpr uint64_t kReach = 128;
  const uint64_t middle = address / 8 * 8;
  const std::string before = memory.Read(middle - kReach, kReach);
  const std::string after = memory.Read(middle, kReach);
  const auto is_function = [&](StringView bytes, uint64_t at) {
    return site - ByteReader(bytes, at).Read<uint64_t>() <= kMostBytesBeforeProbe;
  };
  // The address mostly comes first in a record, so what lies before counts as nearer.
  for (uint64_t distance = 8; distance <= kReach; distance += 8) {
    if (is_function(before, kReach - distance)) return distance;
  }
  for (uint64_t distance = 0; distance < kReach; distance += 8) {
    if (is_function(after, distance)) return kReach + 8 + distance;
  }
  return kNoProof;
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

uint64_t LeastOverReferences(const Match& match, const References& references, const auto& doubt) {
  uint64_t least = kNoProof;
  for (const uint64_t start : StartsOf(match)) {
    for (const uint64_t place : references.at(start)) least = std::min(least, doubt(place));
  }
  return least;
}

}  // namespace

// The signs that also name the function come first. A pointer alone proves nothing of bytes such as
// those of a small number.
void RepairHook(const ProbedMemory& memory, const CopiedBreakpoints& breakpoints, pa_span writable,
                const std::vector<uint64_t>& registers) {
  constexpr size_t kMostSoughtInCode = 64;
  for (const auto& [address, probe] : memory.SitesOf(breakpoints, writable, true)) {
    if (memory.Read(address, kBreakpoint.size()) == kBreakpoint)
      memory.Write(address, probe->Instruction());
  }
  const ProbedMemory::Sites sites = memory.SitesOf(breakpoints, {0, UINT64_MAX}, true);
  std::vector<Match> matches = FindMatches(memory, sites, writable);
  const auto repair_surest = [&](const auto& doubt) {
    std::multimap<uint64_t, const Match*> by_doubt;
    for (const Match& match : matches) by_doubt.emplace(doubt(match), &match);
    by_doubt.erase(kNoProof);
    for (const auto& [amount, match] : by_doubt) Mend(memory, *match, *sites.at(match->site));
    std::erase_if(matches, [&](const Match& match) {
      return memory.Read(match.address, kBreakpoint.size()) != kBreakpoint;
    });
  };
  repair_surest([&](const Match& match) {
    return match.jumps_back ? 0 : DistanceToFunction(memory, match.address, match.site);
  });
  References references = ReferencesTo(matches);
  for (const uint64_t value : registers) Note(references, value, 0);
  if (!matches.empty()) FindInData(memory, references);
  repair_surest([&](const Match& match) {
    return LeastOverReferences(match, references, [&](uint64_t place) {
      return DistanceToFunction(memory, place, match.site);
    });
  });
  std::erase_if(matches, std::not_fn(&Match::is_telling));
  const auto by_any_reference = [&](const Match& match) {
    return LeastOverReferences(match, references, [](uint64_t) { return uint64_t{0}; });
  };
  repair_surest(by_any_reference);
  matches.resize(kIsX86 ? std::min(matches.size(), kMostSoughtInCode) : 0);
  references = ReferencesTo(matches);
  FindInCode(memory, references);
  repair_surest(by_any_reference);
}

}  // namespace pmuagent

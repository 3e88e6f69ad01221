// Such a copy has as few as five bytes, which other data can have by chance. So it counts only if
// the program shows that it has a use for those very bytes.
#include "agent/tracing/hook_repair.h"

#include <set>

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

using Addresses = absl::flat_hash_set<uint64_t>;

// What is in shared memory is not one process's alone.
bool MayHoldCopy(const MappedRange& range) {
  return !range.is_shared && (range.is_code ? IsOwn(range) : range.is_writable);
}

std::vector<Match> FindMatches(const ProbedMemory& memory, const ProbedMemory::Sites& sites) {
  constexpr size_t kMostMatches = 65536;
  std::vector<Match> matches;
  const auto compare = [&](uint64_t address, StringView around) {
    std::optional<Match> best;
    for (const auto& [site, probe] : sites) {
      const CopiedBreakpoints::Extent extent = probe->CopyIn(around);
      const bool jumps_back = kIsX86 && extent.from_breakpoint >= 2 &&
                              JumpsBackX86({address, around.substr(kSideBytes)}, site);
      if (!jumps_back && extent.size() < kJumpBytes) continue;
      const StringView same = around.substr(kSideBytes - extent.before, extent.size());
      if (!best ||
          std::pair(jumps_back, same.size()) > std::pair(best->jumps_back, best->extent.size()))
        best = {address, site, extent, jumps_back, std::set(same.begin(), same.end()).size() >= 4};
    }
    if (best && matches.size() < kMostMatches) matches.push_back(*best);
  };
  memory.ForEachBreakpoint({MayHoldCopy, kMostHookBytes}, compare);
  return matches;
}

// The repair of a trampoline may have taken out its other breakpoints too.
void Mend(const ProbedMemory& memory, const Match& match, const CopiedBreakpoints::Probe& probe) {
  const std::string bytes = memory.Read(match.address, 2 * kSideBytes);
  if (!absl::StartsWith(bytes, kBreakpoint)) return;
  const PlacedCode copy{match.address, bytes};
  const PlacedCode function{match.site, StringView(probe.original).substr(kSideBytes)};
  memory.Write(match.address,
               kIsX86 ? MendTrampolineX86(copy, function) : MendTrampolineArm64(copy, function));
}

// A library's record of a hook has the function's address, and a trampoline may have the one at
// which the function goes on.
bool HasFunctionBeside(const ProbedMemory& memory, const Match& match) {
  constexpr uint64_t kReach = 128;
  const std::string bytes =
      memory.Read(match.address - kReach, kReach) + memory.Read(match.address, kReach + kSideBytes);
  for (size_t at = 0; at + 8 <= bytes.size(); ++at) {
    const auto word = ByteReader(StringView(bytes).substr(at)).Read<uint64_t>();
    if (word >= match.site - kSideBytes && word <= match.site + kSideBytes) return true;
  }
  return false;
}

// Where the copy could begin. A trampoline may have a landing pad of four bytes before it.
Addresses StartsOf(const Match& match) {
  Addresses starts = {match.address - match.extent.before - 4};
  for (size_t before = 0; before <= match.extent.before; ++before) {
    if (before + match.extent.from_breakpoint >= kJumpBytes) starts.insert(match.address - before);
  }
  return starts;
}

// An x86 instruction names a static variable by its address, or by its distance from the
// instruction's end. That code is in the file that is mapped next below the variable.
void EraseThoseThatCodeNames(const ProbedMemory& memory, Addresses& addresses) {
  if (!kIsX86) return;
  const auto file_below = [&](uint64_t address) {
    const MappedRange* nearest = nullptr;
    for (const MappedRange& range : memory.ranges()) {
      if (range.inode != 0 && range.start <= address && (!nearest || range.start > nearest->start))
        nearest = &range;
    }
    return nearest != nullptr ? nearest->inode : 0;
  };
  absl::flat_hash_set<uint64_t> inodes;
  for (const uint64_t address : addresses) inodes.insert(file_below(address));
  inodes.erase(0);
  const auto is_their_code = [&](const MappedRange& range) {
    return range.is_code && inodes.contains(range.inode);
  };
  memory.ForEachPiece({is_their_code, kMostHookBytes}, [&](uint64_t start, StringView piece) {
    for (size_t at = kSideBytes; at < piece.size() - kSideBytes; ++at) {
      const auto operand = ByteReader(piece.substr(at)).Read<int32_t>();
      addresses.erase(start + at - kSideBytes + sizeof(operand) + operand);
      addresses.erase(operand);
    }
  });
}

void EraseThosePointedAt(const ProbedMemory& memory, Addresses& addresses) {
  memory.ForEachPiece({MayHoldCopy, kMostHookBytes}, [&](uint64_t, StringView piece) {
    for (ByteReader words(piece); words.remaining() >= 8;) addresses.erase(words.Read<uint64_t>());
  });
}

}  // namespace

void RepairHook(const ProbedMemory& memory, const ProbedMemory::Sites& sites,
                const std::vector<uint64_t>& registers) {
  constexpr size_t kMostDoubtfulMatches = 256;
  std::vector<Match> matches = FindMatches(memory, sites);
  const auto repair_if = [&](const auto& is_copy) {
    std::erase_if(matches, [&](const Match& match) {
      if (!is_copy(match)) return false;
      Mend(memory, match, *sites.at(match.site));
      return true;
    });
  };
  repair_if(
      [&](const Match& match) { return match.jumps_back || HasFunctionBeside(memory, match); });
  std::erase_if(matches, std::not_fn(&Match::is_telling));
  if (matches.size() > kMostDoubtfulMatches) matches.resize(kMostDoubtfulMatches);
  for (const auto erase_used : {EraseThosePointedAt, EraseThoseThatCodeNames}) {
    if (matches.empty()) break;
    Addresses unused;
    for (const Match& match : matches) unused.merge(StartsOf(match));
    for (const uint64_t value : registers) unused.erase(value);
    erase_used(memory, unused);
    repair_if([&](const Match& match) {
      return std::ranges::any_of(StartsOf(match),
                                 [&](uint64_t at) { return !unused.contains(at); });
    });
  }
  for (const auto& [address, probe] : sites) {
    if (memory.Read(address, kBreakpoint.size()) == kBreakpoint)
      memory.Write(address, probe->Instruction());
  }
}

}  // namespace pmuagent

// Such a copy has as few as five bytes, which other data can have by chance. So it counts only if
// the program shows that it has a use for those very bytes.
#include "agent/tracing/hook_repair.h"

#include <absl/container/flat_hash_set.h>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMostHookBytes = 128 << 20;
constexpr size_t kMostMatches = 256;

// Bytes that equal those around the breakpoint at `site`.
struct Match {
  uint64_t address;  // Of its breakpoint.
  uint64_t site;
  CopiedBreakpoints::Extent extent;
};

using Addresses = absl::flat_hash_set<uint64_t>;

// What is in shared memory is not one process's alone.
bool MayHoldCopy(const MappedRange& range) {
  return !range.is_shared && (range.is_code ? IsOwn(range) : range.is_writable);
}

std::vector<Match> FindMatches(const ProbedMemory& memory, const ProbedMemory::Sites& sites) {
  std::vector<Match> matches;
  const auto compare = [&](uint64_t address, StringView around) {
    Match longest{};
    for (const auto& [site, probe] : sites) {
      const CopiedBreakpoints::Extent extent = probe->CopyIn(around);
      if (extent.size() > longest.extent.size()) longest = {address, site, extent};
    }
    if (longest.extent.size() >= kJumpBytes && matches.size() < kMostMatches)
      matches.push_back(longest);
  };
  memory.ForEachBreakpoint({MayHoldCopy, kMostHookBytes}, compare);
  return matches;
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
  if (kBreakpoint.size() != 1) return;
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
  std::vector<Match> matches = FindMatches(memory, sites);
  const auto repair_if = [&](const auto& is_copy) {
    std::erase_if(matches, [&](const Match& match) {
      return is_copy(match) && memory.Write(match.address, sites.at(match.site)->Instruction());
    });
  };
  repair_if([&](const Match& match) { return HasFunctionBeside(memory, match); });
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

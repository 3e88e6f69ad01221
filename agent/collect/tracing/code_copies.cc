#include "agent/collect/tracing/code_copies.h"

#include <sched.h>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMostSearchedBytes = 512 << 20;

}  // namespace

CodeCopies::CodeCopies(const ProbedMemory& memory, const CopiedBreakpoints& breakpoints)
    : memory_(memory), breakpoints_(breakpoints) {
  const std::vector<uint64_t> marks = breakpoints.Marks();
  marks_.insert(marks.begin(), marks.end());
}

// Hundreds of threads may have hit the same breakpoint. Only the first has the rest searched.
bool CodeCopies::RepairHit(uint64_t address) const {
  constexpr uint64_t kReach = 64 << 20;
  if (const auto original = breakpoints_.OriginalOf(memory_.Around(address), true)) {
    memory_.Write(address, *original);
    // Only that write was urgent. In real time, the search would keep a CPU from everyone else.
    const sched_param ordinary{};
    sched_setscheduler(0, SCHED_OTHER, &ordinary);
    RepairIn({address - std::min(address, kReach), address + kReach});
  }
  const std::string now = memory_.Read(address, kBreakpoint.size());
  return !now.empty() && now != kBreakpoint;
}

// A copy that is to be copied once more lies in memory that is at least as large as the code.
bool CodeCopies::RepairMove(pa_span copy, pa_span replaced) const {
  const auto may_be_copy = [size = replaced.end - replaced.start](const MappedRange& range) {
    return IsOwn(range) && (range.is_writable || range.is_code) && range.end - range.start >= size;
  };
  return RepairIn(replaced) || RepairIn(copy) || Repair({may_be_copy, kMostSearchedBytes});
}

bool CodeCopies::RepairIn(pa_span span) const { return Repair({IsOwn, kMostSearchedBytes, span}); }

bool CodeCopies::RepairExecutable() const {
  return Repair(
      {[](const MappedRange& range) { return IsOwn(range) && range.is_code; }, 128 << 20});
}

bool CodeCopies::Repair(const ProbedMemory::Area& area) const {
  bool has_repaired = false;
  memory_.ForEachBreakpoint(area, [&](uint64_t address, StringView around) {
    const auto is_mark = [&](size_t from) {
      return marks_.contains(ByteReader(around.substr(from)).Read<uint64_t>());
    };
    if (!is_mark(kSideBytes) && !is_mark(kSideBytes + kBreakpoint.size() - 8)) return;
    if (const auto original = breakpoints_.OriginalOf(around, false))
      has_repaired |= memory_.Write(address, *original);
  });
  return has_repaired;
}

}  // namespace pmuagent

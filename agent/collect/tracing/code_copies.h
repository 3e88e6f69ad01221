// Takes our breakpoints out of the copies that a process has made of its code.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "agent/collect/tracing/probed_memory.h"

namespace pmuagent {

class CodeCopies {
 public:
  CodeCopies(const ProbedMemory& memory, const CopiedBreakpoints& breakpoints);

  // Each returns whether a breakpoint has gone.
  bool RepairHit(uint64_t address) const;
  bool RepairMove(pa_span copy, pa_span replaced) const;
  bool RepairIn(pa_span span) const;
  bool RepairExecutable() const;

 private:
  bool Repair(const ProbedMemory::Area& area) const;

  const ProbedMemory& memory_;
  const CopiedBreakpoints& breakpoints_;
  absl::flat_hash_set<uint64_t> marks_;
};

}  // namespace pmuagent

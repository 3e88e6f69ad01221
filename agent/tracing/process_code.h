// The code of one process, in which our breakpoints are sought and taken out. Its calls may block,
// so it is made and used on a reader's helper thread. Each repair returns whether it took one out.
#pragma once

#include <functional>

#include "agent/base/fd.h"
#include "agent/process/proc_fs.h"
#include "agent/tracing/copied_breakpoints.h"
#include "pmuagent/probes.h"

namespace pmuagent {

// The bytes with those on each side of them, and with zeroes where there are none.
std::string ReadWithSides(const Fd& file, uint64_t start, size_t count);

class ProcessCode {
 public:
  ProcessCode(const ProcFs& proc, uint32_t pid, const CopiedBreakpoints& breakpoints);

  bool Repair(const pa_hold& hold) const;
  bool RepairIdleCopies(uint64_t budget_bytes) const;
  bool IsRewritten() const;
  bool HasProbesIn(pa_span span) const { return !SitesIn(span, true).empty(); }

 private:
  // The instruction that belongs in place of the breakpoint in the middle of `around`, if any.
  using Recognizer = std::function<std::optional<std::string>(StringView around)>;
  using Sites = std::map<uint64_t, const CopiedBreakpoints::Probe*>;  // By address.

  Sites SitesIn(pa_span span, bool may_be_data) const;
  bool RepairHit(uint64_t address) const;
  bool RepairMove(const pa_hold& hold) const;
  bool RepairHook(pa_span rewritten) const;
  bool RepairCopyIn(pa_span span) const;
  bool RepairSpan(pa_span span, const Recognizer& recognize) const;
  bool RepairMappings(const std::function<bool(const MappedRange&)>& may_be_copy,
                      uint64_t budget_bytes, const Recognizer& recognize) const;
  bool Restore(uint64_t address, const std::optional<std::string>& original) const;

  const CopiedBreakpoints& breakpoints_;
  Recognizer in_whole_copy_;
  Fd memory_;
  std::vector<MappedRange> file_ranges_;
  std::vector<MappedRange> own_ranges_;  // Not of a file, from the smallest on.
};

}  // namespace pmuagent

// The memory of one process, in which our breakpoints are sought and taken out. Its calls may
// block, so it is made and used on a reader's helper thread.
#pragma once

#include <functional>

#include "agent/base/fd.h"
#include "agent/collect/tracing/copied_breakpoints.h"
#include "agent/target/process/proc_fs.h"
#include "pmuagent/probes.h"

namespace pmuagent {

// The bytes with those on each side of them, and with zeroes where there are none.
std::string ReadWithSides(const Fd& file, uint64_t start, size_t count);

// Whether it has no file that another process could open, so that it may hold a copy of code.
bool IsOwn(const MappedRange& range);

class ProbedMemory {
 public:
  // A part of the memory. Since a target decides how much it has, the smallest mappings come first,
  // and those past `most_bytes` are left out.
  struct Area {
    std::function<bool(const MappedRange&)> has;
    uint64_t most_bytes;
    pa_span within{0, UINT64_MAX};
  };
  using Visitor = std::function<void(uint64_t address, StringView with_sides)>;
  using Sites = std::map<uint64_t, const CopiedBreakpoints::Probe*>;  // By address.

  ProbedMemory(const ProcFs& proc, uint32_t pid);

  const std::vector<MappedRange>& ranges() const { return ranges_; }
  std::string Read(uint64_t address, size_t count) const;
  std::string Around(uint64_t address) const;
  bool Write(uint64_t address, StringView bytes) const;

  // Where the probes belong in the process's code, or also in code that it has made data of.
  Sites SitesOf(const CopiedBreakpoints& breakpoints, pa_span within, bool may_be_data) const;
  // Whether the address is in a file's code that the process has made writable.
  bool IsWritableCode(uint64_t address) const;
  bool IsRewritten(uint64_t site, const CopiedBreakpoints::Probe& probe) const;
  void ForEachPiece(const Area& area, const Visitor& visit) const;
  void ForEachBreakpoint(const Area& area, const Visitor& visit) const;

 private:
  Fd file_;
  // The process waits no longer than this for a search, and it is no longer held if that stalls.
  const uint64_t deadline_ns_;
  std::vector<MappedRange> ranges_;  // From the smallest on.
};

}  // namespace pmuagent

// Follows the jumps of a file's machine code, to find where a call can end. It runs in the sandbox.
#pragma once

#include <set>

#include "agent/base/status.h"
#include "agent/target/unwind/cfi_table.h"

namespace pmuagent {

// A breakpoint anywhere but at the start of an instruction would corrupt the program. So addresses
// come only from decoding onwards from a function's start, within its bounds.
class ControlFlow {
 public:
  struct Jump {
    uint64_t from = 0;
    uint64_t to = 0;
    uint64_t if_not_taken = 0;  // 0 if it is always taken.
  };
  // All that can run in one frame: a function, its cold parts, and what it calls by a jump.
  struct Frame {
    std::set<uint64_t> returns;
    std::vector<Jump> jumps;
    std::set<uint64_t>
        tail_callees;  // Not those that begin with a loop, where a probe would cost too much.
    std::set<std::pair<uint64_t, uint64_t>> calls;  // The callee, and the address after the call.
    bool may_leave = false;                         // Some jump has a target that is not known.
  };

  // The file is for x86-64 or arm64, and must outlive this.
  explicit ControlFlow(const ElfFile& elf);

  absl::StatusOr<Frame> FrameFrom(uint64_t entry) const { return Walk(entry, true); }
  // The addresses after the file's direct calls of a function. None if there are more than `most`.
  std::set<uint64_t> AfterCallsOf(uint64_t entry, size_t most) const;
  // False for the AVX instructions that Linux 6.1 would not carry out under a probe.
  bool IsSafeToProbe(uint64_t address) const;
  // How far into a function its entry is best probed.
  uint64_t BytesBeforeEntryProbe(uint64_t entry) const;

 private:
  std::optional<AddressRange> FunctionAround(uint64_t address) const;
  absl::StatusOr<Frame> Walk(uint64_t entry, bool enters_other_functions) const;

  const ElfFile& elf_;
  const bool is_x86_;
  std::vector<CfiTable> cfi_;
  mutable std::optional<std::map<uint64_t, uint64_t>> symbol_ends_;  // By start.
};

}  // namespace pmuagent

// Decides which instructions of a file are probed to time some of its functions' calls. No return
// address is changed, so exceptions, longjmp and coroutines work as ever.
#pragma once

#include <map>

#include "agent/target/elf/elf_file.h"
#include "agent/target/unwind/control_flow.h"

namespace pmuagent {

// The places of one function, as offsets in its file.
struct CallPlaces {
  uint64_t entry = 0;
  uint64_t bytes_before_entry_probe = 0;
  std::vector<uint64_t> returns;
  std::vector<uint64_t> after_calls;  // Only if it may jump to code that we do not know.
  std::vector<uint64_t> tail_callees;
  std::vector<ControlFlow::Jump> jumps;

  auto Members() {
    return std::tie(entry, bytes_before_entry_probe, returns, after_calls, tail_callees, jumps);
  }
};

// This runs in the sandbox. It fails, with the cause, if no call could be timed.
absl::StatusOr<CallPlaces> FindCallPlaces(const ElfFile& elf, const ControlFlow& flow,
                                          uint64_t entry);

// One probe serves all that happens at an instruction, so that the order is ours to choose.
class CallProbes {
 public:
  // If another function has the same entry, returns its number.
  std::optional<uint32_t> Add(uint32_t function, const CallPlaces& places);
  // The cookie of pmuagent/calls.h, by offset.
  std::map<uint64_t, uint64_t> Cookies() const;

 private:
  std::map<uint64_t, std::pair<uint32_t, CallPlaces>> functions_;  // By entry.
};

}  // namespace pmuagent

// Unwinds a sample from its registers and a copy of its stack, with the same step as BPF takes on
// live memory. It serves the samples of every source.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "agent/base/status.h"
#include "pmuagent/samples.h"

namespace pmuagent {

// The part of a thread's stack that came with a sample.
struct StackCopy {
  uint64_t address = 0;
  StringView bytes;
  uint32_t readable_pages = 0;

  // Returns whether the copy has those bytes, which are no more than a page.
  bool Read(uint64_t from, void* destination, size_t count) const;
};

struct FrameRule {
  uint64_t frame = 0;  // 0 if no code is known to be at the address.
  pa_rule rule{};
  bool is_stalled = false;  // The file did not answer, so the rule is not known.
  bool is_in_binary_of_jit = false;
  bool is_in_shared_memory = false;
};

using RuleFinder = std::function<FrameRule(uint64_t address)>;

// The eight bytes at an address, or 0.
using CodeReader = std::function<uint64_t(uint64_t address)>;

// The frames of a JIT that follow one another, innermost first, and what lies beyond them.
struct JitWalk {
  std::vector<uint64_t> frames;
  pa_registers registers;
  bool ends_stack = false;
  pa_cut_reason cut = PA_WHOLE;
};
// Gives nothing if the code of `frame`, where the registers are, is no JIT's. `frame_count` user
// frames came before.
using JitWalker = std::function<std::optional<JitWalk>(
    uint64_t frame, const pa_registers& registers, uint32_t frame_count)>;

// Goes on from the sample's registers, and adds to `frames`. `read_code` is for the code that an
// interpreter has generated.
pa_cut_reason UnwindCopy(const pa_sample& sample, const StackCopy& copy,
                         const RuleFinder& find_rule, std::vector<uint64_t>& frames,
                         const CodeReader& read_code = nullptr,
                         const JitWalker& walk_jit = nullptr);

}  // namespace pmuagent

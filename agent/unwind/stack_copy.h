// Unwinds a sample from its registers and a copy of its stack, with the same step as BPF takes on
// live memory. StackFinisher calls it on the unwinder's thread, for samples of every source.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "agent/base/status.h"
#include "pmuagent/samples.h"

namespace pmuagent {

// The part of a thread's stack that came with a sample.
struct StackCopy {
  uint64_t address = 0;
  StringView bytes;
  uint32_t readable_pages = 0;
};

struct FrameRule {
  uint64_t frame = 0;  // 0 if no code is known to be at the address.
  pa_rule rule{};
  bool is_stalled = false;  // The file did not answer, so the rule is not known.
};

using RuleFinder = std::function<FrameRule(uint64_t address)>;

// The eight bytes at an address, or 0.
using CodeReader = std::function<uint64_t(uint64_t address)>;

// Goes on from the sample's registers, and adds to `frames`. `read_code` is for an interpreter's
// trampolines.
pa_cut_reason UnwindCopy(const pa_sample& sample, const StackCopy& copy,
                         const RuleFinder& find_rule, std::vector<uint64_t>& frames,
                         const CodeReader& read_code = nullptr);

}  // namespace pmuagent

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
};

struct FrameRule {
  uint64_t frame = 0;
  pa_rule rule{};
};

// The frame and rule for an address; nothing if no code is mapped there.
using RuleFinder = std::function<std::optional<FrameRule>(uint64_t address)>;

// Goes on from where BPF stopped, adding to `frames`. Returns whether the stack is whole.
bool UnwindCopy(const pa_sample& sample, const StackCopy& copy, const RuleFinder& find_rule,
                std::vector<uint64_t>& frames);

}  // namespace pmuagent

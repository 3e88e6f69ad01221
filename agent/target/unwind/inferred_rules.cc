#include "agent/target/unwind/inferred_rules.h"

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

constexpr int64_t kMaxHeight = 1 << 24;

// Before an instruction: the bytes below the return address, and the height at which each tracked
// register is saved, or 0.
struct Frame {
  int64_t height = 0;
  std::array<int32_t, PA_TRACKED_REGISTERS> saved_at{};
};

struct Node {
  size_t offset;
  X86Instruction instruction;
  std::optional<Frame> frame;
  std::vector<size_t> successors;
  std::vector<size_t> predecessors;
};

// The frame on the other side of an instruction; `direction` is 1 going forward and -1 going back.
std::optional<Frame> Across(Frame frame, const X86Instruction& instruction, int direction) {
  const int64_t before = frame.height;
  frame.height += int64_t{instruction.growth} * direction;
  // The stack is aligned at a call, unless it never returns and another function follows it.
  const bool misaligned = instruction.flow == X86Instruction::kCall && frame.height % 16 != 8;
  if (instruction.loses_stack || misaligned || frame.height < 0 || frame.height > kMaxHeight)
    return std::nullopt;
  for (int index = 0; index < PA_TRACKED_REGISTERS; ++index) {
    int32_t& saved_at = frame.saved_at[index];
    if (saved_at > frame.height) saved_at = 0;
    if (frame.height > before && saved_at == 0 &&
        instruction.stacked == static_cast<int>(pa_tracked_register(index))) {
      saved_at = static_cast<int32_t>(frame.height);
    }
  }
  return frame;
}

pa_rule RuleOf(const Frame& frame) {
  pa_rule rule{.kind = PA_RULE_DIRECT,
               .cfa_base = PA_REG_SP,
               .cfa_offset = static_cast<int32_t>(frame.height + 8),
               .return_address = pa_place(PA_PLACE_AT_CFA, -8)};
  for (int index = 0; index < PA_TRACKED_REGISTERS; ++index) {
    if (frame.saved_at[index] != 0)
      rule.saved[index] = pa_place(PA_PLACE_AT_CFA, -8 - frame.saved_at[index]);
  }
  return rule;
}

class FlowGraph {
 public:
  explicit FlowGraph(StringView code) {
    for (size_t offset = 0; offset < code.size(); offset += nodes_.back().instruction.length) {
      nodes_.push_back({offset, DecodeX86(code.substr(offset))});
    }
    for (size_t index = 0; index < nodes_.size(); ++index) Connect(index);
  }

  const std::vector<Node>& Solve() {
    Spread(-1);
    Spread(1);
    MarkCallbacks();
    Spread(1);
    CoverPaddingAfterCalls();
    return nodes_;
  }

 private:
  void Link(size_t from, size_t to) {
    nodes_[from].successors.push_back(to);
    nodes_[to].predecessors.push_back(from);
  }

  void Connect(size_t index) {
    const X86Instruction& instruction = nodes_[index].instruction;
    const X86Instruction::Flow flow = instruction.flow;
    if (instruction.is_padding && nodes_[index].predecessors.empty()) return;  // It never runs.
    if (flow == X86Instruction::kReturn) nodes_[index].frame = Frame{};
    if (index + 1 < nodes_.size() && flow <= X86Instruction::kBranch) {
      // Padding after a call is more likely the end of the function than the start of a loop.
      if (flow != X86Instruction::kCall || !nodes_[index + 1].instruction.is_padding)
        Link(index, index + 1);
    }
    if (!instruction.has_target) return;
    const std::optional<size_t> target = NodeAfter(index, instruction.target);
    if (!target) return;
    if (flow == X86Instruction::kCall) {
      nodes_[*target].frame = Frame{};
    } else {
      Link(index, *target);
    }
  }

  // The instruction that starts `distance` bytes after the end of another.
  std::optional<size_t> NodeAfter(size_t index, int32_t distance) const {
    const size_t offset = nodes_[index].offset + nodes_[index].instruction.length + distance;
    const auto node = std::ranges::lower_bound(nodes_, offset, {}, &Node::offset);
    if (node == nodes_.end() || node->offset != offset) return std::nullopt;
    return node - nodes_.begin();
  }

  // A callback that ends in an indirect jump has no call and no return to start from. Code whose
  // address another function takes is one, since a label's address is only taken in its own.
  void MarkCallbacks() {
    std::vector<size_t> entries;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const Node& node = nodes_[index];
      if (node.predecessors.empty() && node.frame && node.frame->height == 0)
        entries.push_back(index);
    }
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const std::optional<int32_t> operand = nodes_[index].instruction.relative_operand;
      const std::optional<size_t> taken = operand ? NodeAfter(index, *operand) : std::nullopt;
      if (!taken || nodes_[*taken].frame || !nodes_[*taken].predecessors.empty()) continue;
      if (std::ranges::upper_bound(entries, index) != std::ranges::upper_bound(entries, *taken))
        nodes_[*taken].frame = Frame{};
    }
  }

  // Such padding has no links. If it runs at all, it has the frame of the code that it leads to.
  void CoverPaddingAfterCalls() {
    for (auto call = nodes_.begin(); call != nodes_.end(); ++call) {
      if (call->instruction.flow != X86Instruction::kCall) continue;
      const auto next = std::find_if(call + 1, nodes_.end(),
                                     [](const Node& node) { return !node.instruction.is_padding; });
      if (next == nodes_.end()) return;
      for (auto padding = call + 1; padding != next; ++padding) {
        if (!padding->frame) padding->frame = next->frame;
      }
    }
  }

  // Crossing a call waits until nothing else is left, because the call may never return.
  void Spread(int direction) {
    std::deque<std::pair<size_t, Frame>> waiting;
    const auto offer_neighbours = [&](const Node& node) {
      for (const size_t other : direction > 0 ? node.successors : node.predecessors) {
        const X86Instruction& crossed =
            direction > 0 ? node.instruction : nodes_[other].instruction;
        const std::optional<Frame> frame =
            nodes_[other].frame ? std::nullopt : Across(*node.frame, crossed, direction);
        if (frame)
          waiting.emplace(crossed.flow == X86Instruction::kCall ? waiting.end() : waiting.begin(),
                          other, *frame);
      }
    };
    for (const Node& node : nodes_) {
      if (node.frame) offer_neighbours(node);
    }
    while (!waiting.empty()) {
      const auto [index, frame] = waiting.front();
      waiting.pop_front();
      if (nodes_[index].frame) continue;
      nodes_[index].frame = frame;
      offer_neighbours(nodes_[index]);
    }
  }

  std::vector<Node> nodes_;
};

}  // namespace

void EmitInferredRules(StringView code, uint64_t address, const RuleSink& sink) {
  FlowGraph graph(code);
  for (const Node& node : graph.Solve()) {
    const uint64_t start = address + node.offset;
    if (node.frame) sink({start, start + node.instruction.length}, RuleOf(*node.frame));
  }
}

}  // namespace pmuagent

#include "agent/target/runtimes/nearest_scope.h"

#include <algorithm>

#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

// Instructions that run one after another, up to a recorded scope, a return or a jump.
struct BasicBlock {
  uint32_t end = 0;
  uint32_t scope = 0;
  std::optional<uint32_t> jump_target;
};

// Adds the blocks that end between two recorded scopes.
void AddBlocks(StringView code, uint32_t start, uint32_t from, uint32_t to,
               std::vector<BasicBlock>& blocks) {
  for (uint32_t at = from; at < to;) {
    const X86Instruction instruction = DecodeX86(code.substr(at - start));
    at += std::max<uint32_t>(instruction.length, 1);
    const uint32_t target = at + instruction.target;
    // A branch back over a recorded scope closes a loop, and is mostly taken.
    const bool is_taken = instruction.flow == X86Instruction::kJump ||
                          (instruction.flow == X86Instruction::kBranch && target < from);
    if (at >= to) return;
    if (instruction.flow == X86Instruction::kReturn) blocks.push_back({at});
    if (is_taken && instruction.has_target) blocks.push_back({at, 0, target});
  }
}

}  // namespace

std::vector<CodeDescription::Row> FindNearestScopes(StringView code, uint32_t start,
                                                    const std::vector<RecordedScope>& recorded) {
  constexpr int kMostJumps = 8;
  const uint32_t end = start + code.size();
  std::vector<BasicBlock> blocks;
  uint32_t from = start;
  for (const RecordedScope& next : recorded) {
    if (next.end <= from || next.end > end) continue;
    if (!next.is_exact) AddBlocks(code, start, from, next.end, blocks);
    blocks.push_back({next.end, next.scope});
    from = next.end;
  }
  AddBlocks(code, start, from, end, blocks);
  blocks.push_back({end});

  std::vector<CodeDescription::Row> rows;
  for (const BasicBlock& block : blocks) {
    const BasicBlock* reached = &block;
    for (int jumps = 0; reached->jump_target && jumps < kMostJumps; ++jumps) {
      const auto next =
          std::ranges::upper_bound(blocks, *reached->jump_target, {}, &BasicBlock::end);
      if (*reached->jump_target < start || next == blocks.end()) break;
      reached = &*next;
    }
    rows.push_back({block.end, reached->scope});
  }
  return rows;
}

}  // namespace pmuagent

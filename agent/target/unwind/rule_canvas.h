// Combines rules from several sources into one chunk, which covers 64 KiB of a file.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/target/unwind/cfi_program.h"

namespace pmuagent {

// A chunk's rows and rules, laid out as pa_chunk describes.
struct CompiledChunk {
  uint32_t row_count = 0;
  std::vector<uint64_t> words;

  auto Members() { return std::tie(row_count, words); }
};

// The rule of each byte of a chunk. What is painted later covers what was painted earlier.
class RuleCanvas {
 public:
  RuleCanvas();

  // Ranges are of positions in the chunk. What lies beyond it is left out.
  void Paint(AddressRange range, const pa_rule& rule);
  pa_rule RuleAt(uint64_t position) const;
  // The stretches below `end` that have no rule.
  std::vector<AddressRange> Gaps(uint64_t end) const;
  CompiledChunk Finish() const;

 private:
  using RuleWords = std::array<uint64_t, PA_RULE_WORDS>;

  void Mark(uint64_t position, uint16_t number);
  uint64_t MarkAtOrBefore(uint64_t position) const;
  // With the position and the rule's number, wherever the rule changes.
  void ForEachChange(const auto& visit) const;
  uint16_t NumberOf(const pa_rule& rule);
  uint16_t LookUp(const RuleWords& words);

  // A rule holds from its mark to the next, so only marked positions have a number.
  std::array<uint64_t, PA_CHUNK_BYTES / 64> marks_{};
  std::unique_ptr<uint16_t[]> numbers_ = std::make_unique_for_overwrite<uint16_t[]>(PA_CHUNK_BYTES);
  std::vector<RuleWords> rules_;
  std::array<uint16_t, 256> guesses_{};
  absl::flat_hash_map<RuleWords, uint16_t> rule_numbers_;
};

}  // namespace pmuagent

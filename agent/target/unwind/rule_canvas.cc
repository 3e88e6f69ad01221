#include "agent/target/unwind/rule_canvas.h"

#include <algorithm>
#include <bit>

namespace pmuagent {
namespace {

constexpr uint16_t kNoRule = 0;
constexpr uint16_t kUnsupported = 1;
constexpr size_t kMaxRules = 4096;

// In the position's word of marks.
uint64_t BitsUpTo(uint64_t position) { return UINT64_MAX >> (63 - position % 64); }

}  // namespace

RuleCanvas::RuleCanvas() {
  Mark(0, LookUp(std::bit_cast<RuleWords>(pa_rule{.kind = PA_RULE_NONE})));
  NumberOf({.kind = PA_RULE_UNSUPPORTED});
}

void RuleCanvas::Mark(uint64_t position, uint16_t number) {
  marks_[position / 64] |= uint64_t{1} << position % 64;
  numbers_[position] = number;
}

uint64_t RuleCanvas::MarkAtOrBefore(uint64_t position) const {
  uint64_t word = position / 64;
  uint64_t bits = marks_[word] & BitsUpTo(position);
  while (bits == 0) bits = marks_[--word];
  return word * 64 + std::bit_width(bits) - 1;
}

void RuleCanvas::Paint(AddressRange range, const pa_rule& rule) {
  const uint64_t end = std::min<uint64_t>(range.end, PA_CHUNK_BYTES);
  if (range.start >= end) return;
  if (end < PA_CHUNK_BYTES) Mark(end, numbers_[MarkAtOrBefore(end)]);
  uint64_t kept = BitsUpTo(range.start);
  const uint64_t last_word = (end - 1) / 64;
  for (uint64_t word = range.start / 64; word < last_word; ++word)
    marks_[word] &= std::exchange(kept, 0);
  marks_[last_word] &= kept | ~BitsUpTo(end - 1);
  Mark(range.start, NumberOf(rule));
}

pa_rule RuleCanvas::RuleAt(uint64_t position) const {
  return std::bit_cast<pa_rule>(rules_[numbers_[MarkAtOrBefore(position)]]);
}

void RuleCanvas::ForEachChange(const auto& visit) const {
  int previous = -1;
  for (uint64_t word = 0; word < marks_.size(); ++word) {
    for (uint64_t bits = marks_[word]; bits != 0; bits &= bits - 1) {
      const uint64_t position = word * 64 + std::countr_zero(bits);
      const uint16_t number = numbers_[position];
      if (std::exchange(previous, number) != number) visit(position, number);
    }
  }
}

std::vector<AddressRange> RuleCanvas::Gaps(uint64_t end) const {
  std::vector<AddressRange> gaps;
  ForEachChange([&](uint64_t position, uint16_t number) {
    if (!gaps.empty()) gaps.back().end = std::min(gaps.back().end, position);
    if (number == kNoRule && position < end) gaps.push_back({position, end});
  });
  return gaps;
}

CompiledChunk RuleCanvas::Finish() const {
  CompiledChunk chunk;
  ForEachChange([&](uint64_t position, uint16_t number) {
    if (chunk.row_count % 2 == 0) chunk.words.push_back(0);
    chunk.words.back() |= (position << 16 | number) << (chunk.row_count++ % 2 * 32);
  });
  for (const RuleWords& rule : rules_)
    chunk.words.insert(chunk.words.end(), rule.begin(), rule.end());
  return chunk;
}

uint16_t RuleCanvas::NumberOf(const pa_rule& rule) {
  // Most functions begin and end alike, so a cheap guess mostly spares the lookup. The fields are
  // read one by one, since a wider load would wait for the stores that have just written them.
  uint32_t hash = rule.cfa_offset + rule.cfa_base;
  for (const int32_t place : rule.saved) hash = hash * 31 + place;
  uint16_t& guess = guesses_[hash * 0x9e3779b9 >> 24];
  const auto& guessed = std::bit_cast<pa_rule>(rules_[guess]);
  const auto fields = [](const pa_rule& of) {
    return std::tie(of.kind, of.cfa_base, of.cfa_index, of.cfa_scale, of.cfa_offset, of.cfa_addend,
                    of.return_address, of.saved[0], of.saved[1], of.saved[2], of.saved[3],
                    of.saved[4], of.saved[5]);
  };
  return fields(guessed) == fields(rule) ? guess : guess = LookUp(std::bit_cast<RuleWords>(rule));
}

uint16_t RuleCanvas::LookUp(const RuleWords& words) {
  if (const auto known = rule_numbers_.find(words); known != rule_numbers_.end())
    return known->second;
  if (rules_.size() == kMaxRules) return kUnsupported;
  rules_.push_back(words);
  return rule_numbers_[words] = rules_.size() - 1;
}

}  // namespace pmuagent

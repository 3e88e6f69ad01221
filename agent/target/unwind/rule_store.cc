#include "agent/target/unwind/rule_store.h"

#include <algorithm>

#include "pmuagent/rule_search.h"

struct pa_arena {
  std::span<const uint64_t> words;
};

PA_INLINE __u64 pa_arena_word(const pa_arena* arena, __u32 index) { return arena->words[index]; }

namespace pmuagent {
namespace {

bool IsWellFormed(const CompiledChunk& compiled) {
  const size_t row_words = (size_t{compiled.row_count} + 1) / 2;
  if (compiled.row_count == 0 || row_words > compiled.words.size() ||
      compiled.words.size() > PA_MIN_ARENA_WORDS / 2)
    return false;
  const pa_arena arena{compiled.words};
  const size_t rule_count = (compiled.words.size() - row_words) / PA_RULE_WORDS;
  for (uint32_t row = 0; row < compiled.row_count; ++row) {
    if ((pa_chunk_row(&arena, 0, row) & 0xffff) >= rule_count) return false;
  }
  return true;
}

}  // namespace

pa_rule RuleStore::RuleAt(uint64_t frame) const {
  const pa_arena arena{arena_};
  const uint32_t first_word = pa_find_rule(&arena, chunks_.at(pa_chunk_key(frame)), frame);
  pa_rule rule{};
  std::memcpy(&rule, arena_.subspan(first_word, PA_RULE_WORDS).data(), sizeof(rule));
  return rule;
}

void RuleStore::Add(uint64_t frame, const CompiledChunk& compiled) {
  if (Has(frame)) return;
  if (!IsWellFormed(compiled)) return Add(frame, RuleCanvas().Finish());
  const uint64_t key = pa_chunk_key(frame);
  MakeRoom(compiled.words.size());
  const pa_chunk chunk{static_cast<uint32_t>(written_ % arena_.size()), compiled.row_count};
  std::copy(compiled.words.begin(), compiled.words.end(), &arena_[chunk.first_word]);
  load_order_.emplace_back(key, written_);
  written_ += compiled.words.size();
  ++chunks_loaded_;
  chunks_[key] = chunk;
  publish_(key, &chunk);
}

// Chunks are withdrawn well before their words are used again, since BPF may be reading one.
void RuleStore::MakeRoom(size_t words) {
  const size_t until_end = arena_.size() - written_ % arena_.size();
  if (words > until_end) written_ += until_end;
  const size_t margin = arena_.size() / 16;
  while (!load_order_.empty() &&
         (load_order_.front().second + arena_.size() < written_ + words + margin ||
          load_order_.size() >= PA_MAX_CHUNKS)) {
    publish_(load_order_.front().first, nullptr);
    chunks_.erase(load_order_.front().first);
    load_order_.pop_front();
  }
}

}  // namespace pmuagent

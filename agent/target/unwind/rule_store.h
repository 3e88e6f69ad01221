// Keeps compiled unwind rules in the memory that BPF and the agent both unwind with. It is a ring:
// when it is full, the chunks that were added first make room. Only the unwinder's thread uses it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>

#include <absl/container/flat_hash_map.h>

#include "agent/target/unwind/rule_canvas.h"
#include "pmuagent/unwind_rules.h"

namespace pmuagent {

class RuleStore {
 public:
  // Tells BPF where a chunk now is, or with null that it is gone.
  using Publisher = std::function<void(uint64_t key, const pa_chunk* chunk)>;

  RuleStore(std::span<uint64_t> arena, Publisher publish)
      : arena_(arena), publish_(std::move(publish)) {}

  // A chunk goes by any of the frames in it.
  bool Has(uint64_t frame) const { return chunks_.contains(pa_chunk_key(frame)); }
  // It comes from a parser, so one that is not well formed is replaced by one with no rules.
  void Add(uint64_t frame, const CompiledChunk& compiled);
  pa_rule RuleAt(uint64_t frame) const;

  uint64_t chunks_loaded() const { return chunks_loaded_; }

 private:
  void MakeRoom(size_t words);

  std::span<uint64_t> arena_;
  Publisher publish_;
  absl::flat_hash_map<uint64_t, pa_chunk> chunks_;
  std::deque<std::pair<uint64_t, uint64_t>> load_order_;  // Keys, and positions as in `written_`.
  uint64_t written_ = 0;  // Words ever used; the next chunk goes to this modulo the arena's size.
  uint64_t chunks_loaded_ = 0;
};

}  // namespace pmuagent

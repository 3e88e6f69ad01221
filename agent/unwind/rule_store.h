#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <span>

#include <absl/container/flat_hash_map.h>

#include "agent/elf/binary.h"
#include "agent/unwind/rule_compiler.h"
#include "pmuagent/unwind_rules.h"

namespace pmuagent {

// Pages rules into the arena that BPF and the agent both unwind with. The arena is a ring: when it
// is full, the chunks that were loaded first make room.
class RuleStore {
 public:
  static constexpr size_t kMaxChunks = 8192;
  static constexpr size_t kMinArenaWords = 1 << 17;  // Twice the largest chunk and its margin.

  // Tells BPF where a chunk now is, or with null that it is gone.
  using Publisher = std::function<void(uint64_t key, const pa_chunk* chunk)>;

  RuleStore(std::span<uint64_t> arena, Publisher publish)
      : arena_(arena), publish_(std::move(publish)) {}

  // Loads the chunk if need be.
  pa_rule RuleAt(const Binary& binary, uint64_t offset);

  // Loads a binary's code from its start, up to a number of chunks.
  void Preload(const Binary& binary, size_t most_chunks);

  // The binary is about to go. Its chunks leave the arena in their turn.
  void Forget(uint32_t binary) {
    compilers_.remove_if([&](const auto& entry) { return entry.first == binary; });
  }

  uint64_t chunks_loaded() const { return chunks_loaded_; }

 private:
  pa_chunk Load(const Binary& binary, uint64_t frame);
  const RuleCompiler& CompilerFor(const Binary& binary);
  void MakeRoom(size_t words);

  std::span<uint64_t> arena_;
  Publisher publish_;
  absl::flat_hash_map<uint64_t, pa_chunk> chunks_;
  std::deque<std::pair<uint64_t, uint64_t>> load_order_;  // Keys, and positions as in `written_`.
  uint64_t written_ = 0;  // Words ever used; the next chunk goes to this modulo the arena's size.
  uint64_t chunks_loaded_ = 0;
  std::list<std::pair<uint32_t, RuleCompiler>> compilers_;  // By binary id, most recent first.
};

}  // namespace pmuagent

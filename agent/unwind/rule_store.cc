#include "agent/unwind/rule_store.h"

#include <algorithm>

#include "pmuagent/rule_search.h"

struct pa_arena {
  std::span<const uint64_t> words;
};

PA_INLINE __u64 pa_arena_word(const pa_arena* arena, __u32 index) { return arena->words[index]; }

namespace pmuagent {
namespace {
constexpr size_t kCompilerBudgetBytes = 8 << 20;
constexpr size_t kMaxCompilers = 256;
}  // namespace

pa_rule RuleStore::RuleAt(const Binary& binary, uint64_t offset) {
  const uint64_t frame = pa_file_frame(binary.id(), offset);
  const pa_arena arena{arena_};
  const uint32_t first_word = pa_find_rule(&arena, Load(binary, frame), frame);
  pa_rule rule{};
  std::memcpy(&rule, arena_.subspan(first_word, PA_RULE_WORDS).data(), sizeof(rule));
  return rule;
}

void RuleStore::Preload(const Binary& binary, size_t most_chunks) {
  if (binary.elf() == nullptr) return;
  for (const Elf64_Phdr& segment : binary.elf()->segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    for (uint64_t offset = segment.p_offset - segment.p_offset % PA_CHUNK_BYTES;
         offset < segment.p_offset + segment.p_filesz && most_chunks > 0;
         offset += PA_CHUNK_BYTES, --most_chunks) {
      Load(binary, pa_file_frame(binary.id(), offset));
    }
  }
}

pa_chunk RuleStore::Load(const Binary& binary, uint64_t frame) {
  const uint64_t key = pa_chunk_key(frame);
  if (const auto loaded = chunks_.find(key); loaded != chunks_.end()) return loaded->second;
  const uint64_t offset = frame & PA_FRAME_OFFSET_MASK;
  const CompiledChunk compiled = CompilerFor(binary).Compile(offset - offset % PA_CHUNK_BYTES);
  MakeRoom(compiled.words.size());
  const pa_chunk chunk{static_cast<uint32_t>(written_ % arena_.size()), compiled.row_count};
  std::copy(compiled.words.begin(), compiled.words.end(), &arena_[chunk.first_word]);
  load_order_.emplace_back(key, written_);
  written_ += compiled.words.size();
  ++chunks_loaded_;
  chunks_[key] = chunk;
  publish_(key, &chunk);
  return chunk;
}

// Chunks are withdrawn well before their words are used again, since BPF may be reading one.
void RuleStore::MakeRoom(size_t words) {
  const size_t until_end = arena_.size() - written_ % arena_.size();
  if (words > until_end) written_ += until_end;
  const size_t margin = arena_.size() / 16;
  while (!load_order_.empty() &&
         (load_order_.front().second + arena_.size() < written_ + words + margin ||
          load_order_.size() >= kMaxChunks)) {
    publish_(load_order_.front().first, nullptr);
    chunks_.erase(load_order_.front().first);
    load_order_.pop_front();
  }
}

const RuleCompiler& RuleStore::CompilerFor(const Binary& binary) {
  const auto found = std::find_if(compilers_.begin(), compilers_.end(),
                                  [&](const auto& entry) { return entry.first == binary.id(); });
  if (found != compilers_.end()) {
    compilers_.splice(compilers_.begin(), compilers_, found);
    return found->second;
  }
  compilers_.emplace_front(binary.id(), RuleCompiler(binary));
  size_t bytes = 0;
  size_t count = 0;
  compilers_.remove_if([&](const auto& entry) {
    bytes += entry.second.memory_bytes();
    return ++count > 1 && (bytes > kCompilerBudgetBytes || count > kMaxCompilers);
  });
  return compilers_.front().second;
}

}  // namespace pmuagent

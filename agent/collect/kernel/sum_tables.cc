#include "agent/collect/kernel/sum_tables.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <bpf/bpf.h>

namespace pmuagent {
namespace {

// Empties a hash map, a batch at a time.
template <typename Key, typename Value, typename Visitor>
absl::Status TakeAll(int map, const Visitor& visit) {
  constexpr uint32_t kBatch = 1024;
  std::vector<Key> keys(kBatch);
  std::vector<Value> values(kBatch);
  uint32_t position = 0;
  for (void* from = nullptr;; from = &position) {
    uint32_t count = kBatch;
    const int error = bpf_map_lookup_and_delete_batch(map, from, &position, keys.data(),
                                                      values.data(), &count, nullptr);
    if (error != 0 && error != -ENOENT) return BpfFailure("drain a map", -error);
    for (uint32_t index = 0; index < count; ++index) visit(keys[index], values[index]);
    if (error == -ENOENT) return absl::OkStatus();
  }
}

}  // namespace

bool SumTablesAreHalfFull(const BpfObject& bpf) {
  return pa_is_half_full(&bpf.state().use[bpf.state().active_buffer], &bpf.settings());
}

absl::StatusOr<DrainedSums> DrainSumTables(const BpfObject& bpf) {
  const uint32_t buffer = __atomic_fetch_xor(&bpf.state().active_buffer, 1, __ATOMIC_SEQ_CST);
  bpf.WaitForRunningPrograms();
  pa_buffer_use& use = bpf.state().use[buffer];
  DrainedSums drained;
  if (use.stack_words == 0 && use.sums == 0) return drained;

  const std::span<const uint64_t> words =
      bpf.Array<uint64_t>(buffer == 0 ? "stack_words_0" : "stack_words_1");
  drained.words.assign(words.begin(),
                       words.begin() + std::min<int64_t>(use.stack_words, words.size()));
  absl::flat_hash_map<uint64_t, uint64_t> first_words;
  RETURN_IF_ERROR(
      (TakeAll<uint64_t, uint64_t>(bpf.MapFd(buffer == 0 ? "stacks_0" : "stacks_1"),
                                   [&](uint64_t id, uint64_t first) { first_words[id] = first; })));
  absl::flat_hash_map<uint64_t, pa_context> contexts = {{0, {}}};
  if (bpf.settings().has_contexts != 0) {
    RETURN_IF_ERROR((TakeAll<uint64_t, pa_context>(
        bpf.MapFd(buffer == 0 ? "contexts_0" : "contexts_1"),
        [&](uint64_t id, const pa_context& context) { contexts[id] = context; })));
  }
  RETURN_IF_ERROR((TakeAll<pa_sum_key, pa_sum>(
      bpf.MapFd(buffer == 0 ? "sums_0" : "sums_1"), [&](const pa_sum_key& key, const pa_sum& sum) {
        drained.entries.push_back(
            {key, sum, key.stack_id == PA_EXACT_STACK_ID ? 0 : first_words.at(key.stack_id),
             contexts.at(key.context_id)});
      })));
  use = {};
  return drained;
}

}  // namespace pmuagent

// Empties the tables in which BPF adds up the samples that it has finished. There are two sets, so
// BPF fills one while the collecting thread drains the other.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "agent/collect/kernel/bpf_object.h"

namespace pmuagent {

// The content of one set of tables.
struct DrainedSums {
  struct Entry {
    pa_sum_key key;
    pa_sum sum;
    uint64_t first_word;  // Of its stack, unless it is an exact total.
    pa_context context;
  };

  std::vector<Entry> entries;
  std::vector<uint64_t> words;

  pa_stack_header HeaderOf(const Entry& entry) const {
    return std::bit_cast<pa_stack_header>(words.at(entry.first_word));
  }
  std::span<const uint64_t> FramesOf(const Entry& entry) const {
    return std::span(words).subspan(entry.first_word + 1, HeaderOf(entry).frame_count);
  }
  size_t memory_bytes() const { return entries.size() * sizeof(Entry) + words.size() * 8; }
};

bool SumTablesAreHalfFull(const BpfObject& bpf);
absl::StatusOr<DrainedSums> DrainSumTables(const BpfObject& bpf);

}  // namespace pmuagent

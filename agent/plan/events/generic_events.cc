#include "agent/plan/events/generic_events.h"

#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace pmuagent {
namespace {

// A table's index is the ABI's number. Spellings are separated by spaces, the usual one first.
constexpr std::array kHardware = {"cycles cpu-cycles",
                                  "instructions",
                                  "cache-references",
                                  "cache-misses",
                                  "branches branch-instructions",
                                  "branch-misses",
                                  "bus-cycles",
                                  "stalled-cycles-frontend idle-cycles-frontend",
                                  "stalled-cycles-backend idle-cycles-backend",
                                  "ref-cycles"};
constexpr std::array kSoftware = {"cpu-clock",
                                  "task-clock",
                                  "page-faults faults",
                                  "context-switches cs",
                                  "cpu-migrations migrations",
                                  "minor-faults",
                                  "major-faults",
                                  "alignment-faults",
                                  "emulation-faults",
                                  "dummy",
                                  "bpf-output",
                                  "cgroup-switches"};
constexpr std::array kCaches = {"L1-dcache l1-d l1d L1-data",
                                "L1-icache l1-i l1i L1-instruction",
                                "LLC L2",
                                "dTLB d-tlb Data-TLB",
                                "iTLB i-tlb Instruction-TLB",
                                "branch branches bpu btb bpc",
                                "node"};
constexpr std::array kOperations = {"load loads read", "store stores write",
                                    "prefetch prefetches speculative-read speculative-load"};
constexpr std::array kResults = {"refs Reference ops access", "misses miss"};

struct Spelling {
  uint64_t index;
  StringView text;
};

// Takes a whole word of the table, and the dash after it, off the front of `text`.
template <size_t kSize>
std::optional<Spelling> TakeWord(StringView& text, const std::array<const char*, kSize>& table) {
  for (size_t index = 0; index < kSize; ++index) {
    for (const StringView word : absl::StrSplit(table[index], ' ')) {
      if (absl::EqualsIgnoreCase(text, word) ||
          (text.size() > word.size() + 1 && text[word.size()] == '-' &&
           absl::StartsWithIgnoreCase(text, word))) {
        text.remove_prefix(std::min(text.size(), word.size() + 1));
        return Spelling{index, word};
      }
    }
  }
  return std::nullopt;
}

bool CacheHasOperation(uint64_t cache, uint64_t operation) {
  if (cache == PERF_COUNT_HW_CACHE_L1I) return operation != PERF_COUNT_HW_CACHE_OP_WRITE;
  if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU) {
    return operation == PERF_COUNT_HW_CACHE_OP_READ;
  }
  return true;
}

std::optional<GenericEvent> FindCacheEvent(StringView rest) {
  const std::optional<Spelling> cache = TakeWord(rest, kCaches);
  if (!cache) return std::nullopt;
  std::string name(cache->text);
  std::optional<Spelling> operation;
  std::optional<Spelling> result;
  while (!rest.empty()) {
    std::optional<Spelling> word;
    if (!operation) word = operation = TakeWord(rest, kOperations);
    if (!word && !result) word = result = TakeWord(rest, kResults);
    if (!word) return std::nullopt;
    absl::StrAppend(&name, "-", word->text);
  }
  const uint64_t operation_index = operation ? operation->index : 0;
  if (!CacheHasOperation(cache->index, operation_index)) return std::nullopt;
  return GenericEvent{name, PERF_TYPE_HW_CACHE,
                      cache->index | operation_index << 8 | (result ? result->index : 0) << 16};
}

StringView UsualSpelling(StringView spellings) { return spellings.substr(0, spellings.find(' ')); }

template <size_t kSize>
std::optional<GenericEvent> FindIn(const std::array<const char*, kSize>& table, uint32_t type,
                                   StringView name) {
  const std::optional<Spelling> word = TakeWord(name, table);
  if (!word || !name.empty()) return std::nullopt;
  return GenericEvent{std::string(word->text), type, word->index};
}

}  // namespace

std::optional<GenericEvent> FindGenericEvent(StringView name) {
  if (auto event = FindIn(kHardware, PERF_TYPE_HARDWARE, name)) return event;
  if (auto event = FindIn(kSoftware, PERF_TYPE_SOFTWARE, name)) return event;
  return FindCacheEvent(name);
}

std::vector<GenericEvent> ListGenericEvents() {
  std::vector<GenericEvent> events;
  const auto add = [&](StringView name) {
    if (auto event = FindGenericEvent(name)) events.push_back(*std::move(event));
  };
  for (const char* spellings : kHardware) add(UsualSpelling(spellings));
  for (const char* spellings : kSoftware) add(UsualSpelling(spellings));
  for (const char* cache : kCaches) {
    for (const char* ending : {"-loads", "-load-misses", "-stores", "-store-misses", "-prefetches",
                               "-prefetch-misses"}) {
      add(absl::StrCat(UsualSpelling(cache), ending));
    }
  }
  return events;
}

std::vector<std::string> GenericSpellings() {
  std::vector<std::string> names = absl::StrSplit(
      absl::StrCat(absl::StrJoin(kHardware, " "), " ", absl::StrJoin(kSoftware, " ")), ' ');
  for (GenericEvent& event : ListGenericEvents()) names.push_back(std::move(event.name));
  return names;
}

Meaning MeaningOf(uint32_t type, uint64_t config, StringView name) {
  const uint64_t number = config & 0xffffffff;  // The upper half names a hybrid PMU.
  if (type == PERF_TYPE_HARDWARE) {
    if (number == PERF_COUNT_HW_CPU_CYCLES) return Meaning::kCycles;
    if (number == PERF_COUNT_HW_INSTRUCTIONS) return Meaning::kInstructions;
  }
  const std::string lower = absl::AsciiStrToLower(name);
  for (const char* cycles :
       {"cpu-cycles", "cpu_cycles", "cpu_clk_unhalted.thread", "cpu_clk_unhalted.thread_p",
        "cpu_clk_unhalted.core", "cycles_not_in_halt", "ls_not_halted_cyc"}) {
    if (lower == cycles) return Meaning::kCycles;
  }
  for (const char* instructions : {"instructions", "inst_retired", "inst_retired.any",
                                   "inst_retired.any_p", "retired_instructions"}) {
    if (lower == instructions) return Meaning::kInstructions;
  }
  for (const char* miss : {"miss", "misp", "mis_pred", "refill"}) {
    if (absl::StrContains(lower, miss)) return Meaning::kMisses;
  }
  return Meaning::kOther;
}

}  // namespace pmuagent

#include "agent/profile/ratios.h"

#include <algorithm>

namespace pmuagent {

std::optional<double> Ratio::In(const Columns& columns) const {
  const uint64_t divisor = columns[denominator].value;
  if (divisor == 0) return std::nullopt;
  return factor * static_cast<double>(columns[numerator].value) / static_cast<double>(divisor);
}

bool Ratio::IsUncertainIn(const Columns& columns) const {
  return std::min(columns[numerator].samples, columns[denominator].samples) < kSamplesForCertainty;
}

std::optional<Ratio> RatioFor(const Event& member, const std::vector<Event>& events) {
  const auto first_in_group = [&](std::optional<Meaning> meaning) -> const Event* {
    for (const Event& event : events) {
      if (event.group == member.group && event.Counted() && event.has_stacks &&
          event.meaning == meaning.value_or(event.meaning)) {
        return &event;
      }
    }
    return nullptr;
  };
  if (member.meaning == Meaning::kWait) return std::nullopt;
  const Event* leader = first_in_group(std::nullopt);
  const Event* cycles = first_in_group(Meaning::kCycles);
  const Event* instructions = first_in_group(Meaning::kInstructions);
  if (member.meaning == Meaning::kInstructions && cycles != nullptr) {
    return Ratio{"IPC", member.id, cycles->id, 1, true};
  }
  if (member.meaning == Meaning::kMisses && instructions != nullptr) {
    return Ratio{"per 1k insn", member.id, instructions->id, 1000};
  }
  if (leader == nullptr || leader->id == member.id ||
      (&member == cycles && leader == instructions)) {
    return std::nullopt;
  }
  if (leader->meaning == Meaning::kClock && member.meaning != Meaning::kClock) {
    return Ratio{"per ms", member.id, leader->id, 1e6};
  }
  return Ratio{"per " + leader->name, member.id, leader->id};
}

}  // namespace pmuagent

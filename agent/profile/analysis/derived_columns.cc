#include "agent/profile/analysis/derived_columns.h"

#include <algorithm>

namespace pmuagent {

std::optional<double> DerivedColumn::In(const Columns& columns) const {
  return expression.Evaluate([&](EvselId id) { return static_cast<double>(columns[id].value); });
}

bool DerivedColumn::IsUncertainIn(const Columns& columns) const {
  return is_biased || std::ranges::any_of(expression.Events(), [&](EvselId id) {
           return columns[id].samples < kSamplesForCertainty;
         });
}

namespace {

std::optional<DerivedColumn> RatioFor(const Event& member, const std::vector<Event>& events) {
  const auto first_in_group = [&](std::optional<Meaning> meaning) -> const Event* {
    for (const Event& event : events) {
      if (event.group == member.group && event.Counted() && event.has_stacks &&
          event.meaning == meaning.value_or(event.meaning)) {
        return &event;
      }
    }
    return nullptr;
  };
  if (member.meaning == Meaning::kWait || member.pmu == kAllocatorPmu || member.for_metrics)
    return std::nullopt;
  const auto per = [&](const Event* divisor, double factor) {
    return Expression::Constant(factor) * Expression::CountOf(member.id) /
           Expression::CountOf(divisor->id);
  };
  const Event* leader = first_in_group(std::nullopt);
  const Event* cycles = first_in_group(Meaning::kCycles);
  const Event* instructions = first_in_group(Meaning::kInstructions);
  if (member.meaning == Meaning::kInstructions && cycles != nullptr) {
    return DerivedColumn{"IPC", per(cycles, 1), true};
  }
  if (member.meaning == Meaning::kMisses && instructions != nullptr) {
    return DerivedColumn{"per 1k insn", per(instructions, 1000)};
  }
  if (leader == nullptr || leader->id == member.id ||
      (&member == cycles && leader == instructions)) {
    return std::nullopt;
  }
  if (leader->meaning == Meaning::kClock && member.meaning != Meaning::kClock) {
    return DerivedColumn{"per ms", per(leader, 1e6)};
  }
  return DerivedColumn{"per " + leader->name, per(leader, 1)};
}

}  // namespace

std::optional<DerivedColumn> DerivedColumnFor(const Event& member,
                                              const std::vector<Event>& events) {
  std::optional<DerivedColumn> ratio = RatioFor(member, events);
  for (const Event& event : events) {
    constexpr double kLargestBias = 0.05;
    if (!ratio || !ratio->expression.Events().contains(event.id)) continue;
    if (event.IsSkewed()) return std::nullopt;
    ratio->is_biased |= event.ShareBeyondSamples() > kLargestBias;
  }
  return ratio;
}

}  // namespace pmuagent

#include "agent/collect/perf/silent_events.h"

#include <algorithm>

namespace pmuagent {

void MarkSilentEvents(const std::vector<Group>& groups, std::vector<Event>& events) {
  constexpr double kMuchCode = 1e7;
  std::vector<std::pair<const Evsel*, Event*>> on_cores;
  for (const Group& group : groups) {
    for (const Evsel& member : group.members) {
      const auto event = std::ranges::find(events, member.id, &Event::id);
      if (member.pmu->kind == PmuKind::kCore && event != events.end() && event->Counted())
        on_cores.emplace_back(&member, &*event);
    }
  }
  const auto scope = [](const Evsel* evsel) {
    return std::tie(evsel->pmu, evsel->exclude_user, evsel->exclude_kernel, evsel->exclude_host,
                    evsel->exclude_guest);
  };
  for (const auto& suspect : on_cores) {
    Event& event = *suspect.second;
    if (!suspect.first->always_counts || event.books.total != 0) continue;
    const bool has_witness = std::ranges::any_of(on_cores, [&](const auto& witness) {
      return scope(witness.first) == scope(suspect.first) &&
             static_cast<double>(witness.second->scaled_total) * event.coverage >= kMuchCode;
    });
    if (!has_witness) continue;
    event.status = EventStatus::kNotCounted;
    event.reason = "the PMU accepts it and counts nothing, as in many virtual machines";
  }
}

}  // namespace pmuagent

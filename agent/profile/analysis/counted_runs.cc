#include "agent/profile/analysis/counted_runs.h"

#include <cmath>

#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {

Spread Spread::Of(std::vector<double> values) {
  const auto count = static_cast<double>(values.size());
  Spread spread;
  for (const double value : values) spread.mean += value / count;
  for (const double value : values)
    spread.deviation += std::pow(value - spread.mean, 2) / std::max(count - 1, 1.0);
  spread.deviation = std::sqrt(spread.deviation);
  spread.values = std::move(values);
  return spread;
}

void AddCountedPart(const Profile& part, Profile& sum) {
  if (sum.events.empty()) {
    sum = part;
    return;
  }
  const auto weight = [](const Profile& profile) {
    return static_cast<double>(profile.duration_ns) + 1;
  };
  for (size_t index = 0; index < sum.events.size(); ++index) {
    const Event& own = part.events[index];
    Event& event = sum.events[index];
    // Coverage stays exactly 1 where every part has that.
    event.coverage += (own.coverage - event.coverage) * weight(part) / (weight(sum) + weight(part));
    event.duration_ns = sum.duration_ns + part.duration_ns;
    if (!own.Counted()) continue;
    event.status = own.status;
    event.reason.clear();
    event.books += own.books;
    event.scaled_total += own.scaled_total;
    event.scaled_attributed =
        event.scaled_attributed.value_or(0) + own.scaled_attributed.value_or(0);
  }
  sum.duration_ns += part.duration_ns;
  sum.end_ns = part.end_ns;
}

Profile CountedRuns::Mean() const {
  Profile mean;
  for (const Profile& run : runs) AddCountedPart(run, mean);
  const auto divide = [&](uint64_t& sum) { sum = (sum + runs.size() / 2) / runs.size(); };
  divide(mean.duration_ns);
  for (Event& event : mean.events) {
    Books& books = event.books;
    books.unsampled /= static_cast<int64_t>(runs.size());
    for (uint64_t* sum : {&books.attributed, &books.idle, &books.filtered, &books.lost,
                          &event.scaled_total, &event.duration_ns})
      divide(*sum);
    if (event.scaled_attributed) divide(*event.scaled_attributed);
    // Each part was rounded on its own.
    if (runs.size() > 1)
      books.total = books.attributed + books.idle + books.filtered + books.lost + books.unsampled;
  }
  return mean;
}

Spread CountedRuns::SpreadOf(
    const std::function<std::optional<double>(const Profile&)>& figure) const {
  std::vector<double> values;
  for (const Profile& run : runs) {
    if (const std::optional<double> value = figure(run)) values.push_back(*value);
  }
  return Spread::Of(std::move(values));
}

Spread CountedRuns::SpreadOfEvent(EvselId id) const {
  return SpreadOf([&](const Profile& run) -> std::optional<double> {
    return run.FindEvent(id)->scaled_attributed;
  });
}

Spread CountedRuns::SpreadOfMetric(size_t index) const {
  return SpreadOf([&](const Profile& run) {
    return MetricColumn(run, run.metrics[index], TargetCounts(run)).of_target().value;
  });
}

Spread CountedRuns::SpreadOfSeconds() const {
  return SpreadOf([](const Profile& run) { return static_cast<double>(run.duration_ns) / 1e9; });
}

}  // namespace pmuagent

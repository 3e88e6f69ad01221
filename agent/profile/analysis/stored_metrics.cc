#include "agent/profile/analysis/stored_metrics.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/plan/events/generic_events.h"
#include "agent/plan/metrics/catalog.h"
#include "agent/plan/metrics/topdown_names.h"

namespace pmuagent {
namespace {

// `cpu_core/cycles/u` and `cycles:u` are both `cycles`.
StringView BareName(StringView name) {
  if (const size_t slash = name.find('/'); slash != StringView::npos) {
    const StringView terms = name.substr(slash + 1, name.rfind('/') - slash - 1);
    return absl::StrContains(terms, '=') ? name.substr(0, slash) : terms;
  }
  return name.substr(0, name.rfind(':'));
}

bool IsSameEvent(StringView a, StringView b) {
  const std::optional<GenericEvent> first = FindGenericEvent(a);
  const std::optional<GenericEvent> second = FindGenericEvent(b);
  return first && second ? first->type == second->type && first->config == second->config
                         : absl::EqualsIgnoreCase(a, b);
}

// It sets `why_empty` if all that the profile has is a clock in the event's place.
absl::StatusOr<Expression> FindStored(const Profile& profile, const std::string& name,
                                      std::string& why_empty) {
  const auto scaled = [](const Event& event) {
    return event.scale == 1 ? Expression::CountOf(event.id)
                            : Expression::Constant(event.scale) * Expression::CountOf(event.id);
  };
  std::vector<std::string> names;
  std::vector<const Event*> near;
  for (const Event& event : profile.events) {
    if (absl::EqualsIgnoreCase(event.name, name)) return scaled(event);
    if (IsSameEvent(BareName(event.name), name) || IsSameEvent(BareName(event.requested), name))
      near.push_back(&event);
    names.push_back(event.name);
  }
  for (const Metric& metric : profile.metrics) {
    if (absl::EqualsIgnoreCase(metric.name, name) && metric.reason.empty())
      return metric.expression;
  }
  if (near.empty() || near.front()->origin != near.back()->origin) {
    return UsageError(near.empty() ? "the profile has no event '" : "several events are called '",
                      name, "'; use ", absl::StrJoin(names, " or "),
                      ", in quotes if it has a / or a #");
  }
  for (const Event* event : near) {
    if (event->status == EventStatus::kSubstituted && !IsSameEvent(BareName(event->name), name))
      why_empty = event->requested + " did not count";
  }
  Expression sum = scaled(*near.front());
  for (size_t index = 1; index < near.size(); ++index) sum = sum + scaled(*near[index]);
  return sum;
}

}  // namespace

absl::Status AddMetrics(const std::vector<std::string>& lists, Profile& profile) {
  const auto find = [&](StringView name) {
    return std::ranges::find_if(profile.metrics, [&](const Metric& metric) {
      return absl::EqualsIgnoreCase(metric.name, name);
    });
  };
  std::vector<std::string> new_ones;
  for (const std::string& list : lists) {
    for (const std::string& item : MetricCatalog::SplitList(list)) {
      if (absl::StartsWithIgnoreCase(item, "topdown") && !absl::StrContains(item, '=') &&
          find(kTopdownCategories[0].name) != profile.metrics.end())
        continue;
      if (const auto stored = find(item); stored != profile.metrics.end()) {
        stored->is_detail = false;
      } else {
        new_ones.push_back(item);
      }
    }
  }
  ASSIGN_OR_RETURN(const std::vector<WantedMetric> all,
                   MetricCatalog(nullptr, MetricUse::kSampling).Select(new_ones));
  for (const WantedMetric& wanted : all) {
    Metric metric = wanted.metric;
    const absl::StatusOr<Expression> bound = metric.expression.ReplaceNames(
        [&](const std::string& name) { return FindStored(profile, name, metric.reason); });
    if (!bound.ok())
      return UsageError("in the metric ", metric.name, ", ", bound.status().message());
    metric.expression = *bound;
    if (const auto stored = find(metric.name); stored != profile.metrics.end())
      profile.metrics.erase(stored);
    profile.metrics.push_back(std::move(metric));
  }
  return absl::OkStatus();
}

}  // namespace pmuagent

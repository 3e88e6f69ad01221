#include "agent/formats/codecs/comparison_json.h"

#include <array>

#include "agent/profile/analysis/comparison.h"

namespace pmuagent {
namespace {

Json ChangeJson(const Change& change) {
  constexpr std::array kVerdicts = {"change", "noise", "unknown"};
  return {{"base", change.base ? Json(*change.base) : Json()},
          {"now", change.now ? Json(*change.now) : Json()},
          {"verdict", kVerdicts[static_cast<size_t>(change.verdict)]}};
}

void AddChanges(const ComparedRow& row, const Comparer& comparer,
                const std::vector<SharedMember>& members, const std::vector<SharedMetric>& metrics,
                Json& json) {
  for (const SharedMetric& metric : metrics)
    json["metrics"][metric.now.metric().name] =
        ChangeJson(metric.ChangeIn(row.base.self, row.now.self));
  for (const auto& [event, ratio] : members) {
    json["self"][event->name] = ChangeJson(comparer.OfRate(event->id, row.base.self, row.now.self));
    json["with_callees"][event->name] =
        ChangeJson(comparer.OfRate(event->id, row.base.with_callees, row.now.with_callees));
    if (!ratio) continue;
    json["ratios"][event->name] = ChangeJson(comparer.OfRatio(*ratio, row.base.self, row.now.self));
    json["ratios"][event->name]["name"] = ratio->name;
  }
}

}  // namespace

Json ComparisonJson(const Profile& profile, const View& view) {
  const std::vector<SharedMember> members = SharedMembers(*view.base, profile);
  const Comparison comparison = Compare(profile, view);
  const std::vector<SharedMetric> metrics = SharedMetrics(*view.base, MetricColumnsOf(profile));
  Json json = {{"base_duration_s", static_cast<double>(view.base->duration_ns) / 1e9},
               {"per_second", ExposureOf(*view.base, profile, view.value.ids.front()).in_seconds}};
  AddChanges(comparison.total, comparison.comparer, members, metrics, json["total"]);
  json["rows"] = Json::array();
  for (const ComparedRow& row : comparison.rows) {
    Json& entry = json["rows"].emplace_back();
    for (size_t key = 0; key < view.sort.size(); ++key)
      entry[std::string(SortKeyName(view.sort[key]))] = row.now.labels[key];
    AddChanges(row, comparison.comparer, members, metrics, entry);
  }
  return json;
}

}  // namespace pmuagent

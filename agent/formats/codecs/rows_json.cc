#include "agent/formats/codecs/rows_json.h"

#include "agent/plan/metrics/formula.h"
#include "agent/profile/analysis/false_sharing.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

Json EveryColumnJson(const Profile& profile, const Columns& columns) {
  Json values = Json::object();
  for (const Event& event : profile.events) {
    if (event.IsColumn()) values[event.name] = columns[event.id].value;
  }
  return values;
}

}  // namespace

Json SpreadJson(const Spread& spread) {
  return {{"mean", spread.mean}, {"stddev", spread.deviation}, {"values", spread.values}};
}

void AddMetricsJson(const std::vector<MetricColumn>& columns, const Columns* row, Json& json) {
  json["metrics"] = Json::object();
  for (const MetricColumn& column : columns) {
    const std::string& name = column.metric().name;
    const MetricValue own = row != nullptr ? column.In(*row) : column.of_target();
    json["metrics"][name] = own.value ? Json(*own.value) : Json();
    if (own.margin != 0) json["margins"][name] = own.margin;
    if (own.is_uncertain) json["uncertain"].push_back(name);
    if (!own.value) json["reasons"][name] = own.reason;
  }
}

Json MetricDefinitionsJson(const std::vector<Metric>& metrics,
                           const std::function<std::string(EvselId)>& name_of) {
  Json list = Json::array();
  for (const Metric& metric : metrics) {
    list.push_back({{"name", metric.name},
                    {"description", metric.description},
                    {"unit", metric.is_fraction ? "fraction" : metric.unit},
                    {"formula", FormulaText(metric.expression, name_of)},
                    {"events", metric.expression.Events()}});
    if (!metric.reason.empty()) list.back()["reason"] = metric.reason;
  }
  return list;
}

void ForEachRowJson(const Profile& profile, const View& view,
                    const std::function<void(const Json&)>& visit) {
  const std::vector<MetricColumn> metrics = MetricColumnsOf(profile);
  std::set<std::string> falsely_shared;
  for (const SharedLine& shared : FindFalseSharing(profile, {}))
    falsely_shared.insert(CacheLineName(shared.line));
  const Histogram histogram = SortedHistogram(profile, view);
  for (const HistogramRow& row : histogram.rows) {
    Json json = {{"keys", Json::object()},
                 {"values", EveryColumnJson(profile, row.self)},
                 {"with_callees", EveryColumnJson(profile, row.with_callees)}};
    if (row.threads != 0) json["threads"] = row.threads;
    AddMetricsJson(metrics, &row.self, json);
    for (size_t key = 0; key < view.sort.size(); ++key) {
      json["keys"][std::string(SortKeyName(view.sort[key]))] = row.labels[key];
      if (view.sort[key] == SortKey::kCacheline)
        json["false_sharing"] = falsely_shared.contains(row.labels[key]);
    }
    visit(json);
  }
}

Json FalseSharingJson(const Profile& profile, const View& view) {
  Json lines = Json::array();
  for (const SharedLine& shared : FindFalseSharing(profile, view.value.ids)) {
    Json threads = Json::array();
    for (const auto& [tid, offsets] : shared.offsets_by_thread)
      threads.push_back({{"tid", tid}, {"offsets", OffsetsIn(offsets)}});
    lines.push_back({{"pid", shared.pid},
                     {"cacheline", CacheLineName(shared.line)},
                     {"data", shared.names},
                     {"cpus", shared.cpus},
                     {"threads", threads},
                     {"values", EveryColumnJson(profile, shared.counts)}});
  }
  return lines;
}

}  // namespace pmuagent

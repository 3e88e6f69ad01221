#include "agent/formats/codecs/stat_json.h"

#include "agent/formats/codecs/profile_json.h"
#include "agent/formats/codecs/rows_json.h"

namespace pmuagent {
namespace {

Json IntervalJson(const Profile& interval, uint64_t start_ns) {
  Json json = {{"end_s", static_cast<double>(interval.end_ns - start_ns) / 1e9},
               {"duration_s", static_cast<double>(interval.duration_ns) / 1e9},
               {"values", Json::object()}};
  for (const Event& event : interval.events) {
    if (event.Counted()) json["values"][event.name] = event.scaled_attributed.value_or(0);
  }
  AddMetricsJson(MetricColumnsOf(interval), nullptr, json);
  return json;
}

}  // namespace

std::string FormatStatJson(const CountedRuns& counted) {
  const Profile mean = counted.Mean();
  Json json = ProfileHeadJson(mean);
  json["runs"] = counted.runs.size();
  if (counted.runs.size() > 1) {
    Json& spread = json["spread"] = {{"duration_s", SpreadJson(counted.SpreadOfSeconds())},
                                     {"events", Json::object()},
                                     {"metrics", Json::object()}};
    for (const Event& event : mean.events) {
      if (event.Counted())
        spread["events"][event.name] = SpreadJson(counted.SpreadOfEvent(event.id));
    }
    for (size_t index = 0; index < mean.metrics.size(); ++index)
      spread["metrics"][mean.metrics[index].name] = SpreadJson(counted.SpreadOfMetric(index));
  }
  for (const Profile& interval : counted.intervals)
    json["intervals"].push_back(IntervalJson(interval, mean.start_ns));
  return Dump(json, 2) + "\n";
}

}  // namespace pmuagent

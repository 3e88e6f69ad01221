#include "agent/formats/codecs/calls_json.h"

#include "agent/formats/codecs/profile_json.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

void AddDistribution(const std::string& name, const Distribution& distribution,
                     const std::vector<const Event*>& members, Json& function) {
  Json& buckets = function["histograms"][name] = Json::array();
  for (const Distribution::Bucket& bucket : distribution.ByDoubling()) {
    buckets.push_back({{"low", bucket.low},
                       {"high", bucket.high},
                       {"count", bucket.count},
                       {"mean", bucket.Mean()}});
    for (const Event* member : members) {
      const std::optional<double> mean = bucket.MeanOf(member->id);
      buckets.back()["means"][member->name] = mean ? Json(*mean) : Json();
    }
  }
  if (distribution.count() == 0) return;
  function["summary"][name]["mean"] = distribution.Mean();
  for (const auto& [percentile, share] : kPercentiles)
    function["summary"][name][percentile] = distribution.Percentile(share);
}

}  // namespace

std::string FormatCallsJson(const std::vector<TracedFunction>& functions, const Profile& profile) {
  Json json = {{"schema", 1},
               {"duration_s", static_cast<double>(profile.duration_ns) / 1e9},
               {"target", NameOf(profile.target)},
               {"events", Json::array()},
               {"functions", Json::array()},
               {"warnings", profile.warnings}};
  for (const Event& event : profile.events) json["events"].push_back(EventJson(event));
  for (const TracedFunction& function : functions) {
    Json entry = {{"name", function.name},
                  {"binary", function.binary},
                  {"calls", function.latency.count()},
                  {"unfinished", function.unfinished},
                  {"too_deep", function.too_deep},
                  {"without_room", function.without_room},
                  {"without_counts", function.without_counts},
                  {"summary", Json::object()}};
    const std::vector<const Event*> events = function.EventsIn(profile);
    AddDistribution("latency", function.latency, events, entry);
    for (const Event* event : events)
      AddDistribution(event->name, function.events.at(event->id), {}, entry);
    json["functions"].push_back(std::move(entry));
  }
  return Dump(json, 2) + "\n";
}

}  // namespace pmuagent

#include "agent/formats/codecs/plan_json.h"

#include <absl/strings/str_cat.h>

#include "agent/formats/codecs/rows_json.h"

namespace pmuagent {
namespace {

std::string Hex(uint64_t value) { return absl::StrCat("0x", absl::Hex(value)); }

}  // namespace

Json EvselSettingsJson(const Group& group, const Evsel& evsel) {
  const bool leads = &evsel == &group.members.front();
  Json json = Json::object();
  const auto add = [&](const std::string& name, auto value) {
    if (value) json[name] = value;
  };
  for (size_t word = 1; word < evsel.config.size(); ++word) {
    if (evsel.config[word] != 0) json[absl::StrCat("config", word)] = Hex(evsel.config[word]);
  }
  add("exclude_user", evsel.exclude_user);
  add("exclude_kernel", evsel.exclude_kernel);
  add("exclude_hv", evsel.exclude_hv);
  add("exclude_idle", evsel.exclude_idle);
  add("exclude_host", evsel.exclude_host);
  add("exclude_guest", evsel.exclude_guest);
  add("precise_ip", evsel.precise_ip);
  add("highest_precision", evsel.highest_precision);
  add("pinned", leads && group.pinned);
  add("exclusive", leads && group.exclusive);
  add("weak", leads && group.weak);
  add("reads_group", leads && group.leader_reads_all);
  add("bp_type", evsel.bp_type);
  add("sample_period", evsel.sample_period);
  add("sample_freq", evsel.sample_freq);
  add("count_only", !evsel.can_sample);
  if (!evsel.unit.empty()) json["unit"] = evsel.unit;
  if (evsel.scale != 1) json["scale"] = evsel.scale;
  return json;
}

std::string FormatPlanJson(const Plan& plan, const std::vector<Metric>& metrics) {
  Json groups = Json::array();
  for (const Group& group : plan.groups) {
    Json& members = groups.emplace_back(Json::array());
    for (const Evsel& evsel : group.members) {
      members.push_back({{"id", evsel.id},
                         {"name", evsel.name},
                         {"pmu", evsel.PmuName()},
                         {"type", evsel.type},
                         {"cpus", FormatCpuMap(evsel.cpus)},
                         {"config", Hex(evsel.config[0])},
                         {"config1", Hex(evsel.config[1])},
                         {"config2", Hex(evsel.config[2])}});
      members.back().update(EvselSettingsJson(group, evsel));
    }
  }
  Json json = {{"groups", groups}, {"warnings", plan.warnings}};
  if (!metrics.empty())
    json["metric_definitions"] =
        MetricDefinitionsJson(metrics, [&](EvselId id) { return plan.NameOf(id); });
  return Dump(json, 2) + "\n";
}

}  // namespace pmuagent

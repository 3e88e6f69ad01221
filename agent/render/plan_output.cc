#include "agent/render/plan_output.h"

#include "agent/codecs/json.h"
#include "agent/render/table.h"

namespace pmuagent {
namespace {

std::string Hex(uint64_t value) { return absl::StrCat("0x", absl::Hex(value)); }

// Whatever is set beside the type and the config.
Json Settings(const Group& group, const Evsel& evsel) {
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

}  // namespace

std::string FormatPlanJson(const Plan& plan) {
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
      members.back().update(Settings(group, evsel));
    }
  }
  return Dump({{"groups", groups}, {"warnings", plan.warnings}}, 2) + "\n";
}

std::string FormatPlanText(const Plan& plan) {
  Table table;
  for (const char* heading :
       {"group", "id", "event", "pmu", "cpus", "type", "config", "settings"}) {
    table.AddColumn(heading, Table::kLeft);
  }
  for (const Group& group : plan.groups) {
    std::string label = absl::StrCat(&group - plan.groups.data(), " ", group.name);
    for (const Evsel& evsel : group.members) {
      std::string settings;
      const Json json = Settings(group, evsel);
      for (const auto& setting : json.items()) {
        const Json& value = setting.value();
        absl::StrAppend(&settings, setting.key(), value.is_boolean() ? "" : "=",
                        value.is_boolean()  ? ""
                        : value.is_string() ? value.get<std::string>()
                                            : value.dump(),
                        " ");
      }
      table.AddRow({std::exchange(label, ""), absl::StrCat(evsel.id), evsel.name, evsel.PmuName(),
                    FormatCpuMap(evsel.cpus), absl::StrCat(evsel.type), Hex(evsel.config[0]),
                    settings});
    }
  }
  return table.Render();
}

}  // namespace pmuagent

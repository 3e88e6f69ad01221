#include "agent/render/text/plan_report.h"

#include "agent/formats/codecs/plan_json.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/table.h"

namespace pmuagent {

std::string FormatPlanText(const Plan& plan, const std::vector<Metric>& metrics) {
  Table table;
  for (const char* heading :
       {"group", "id", "event", "pmu", "cpus", "type", "config", "settings"}) {
    table.AddColumn(heading, Table::kLeft);
  }
  for (const Group& group : plan.groups) {
    std::string label = absl::StrCat(&group - plan.groups.data(), " ", group.name);
    for (const Evsel& evsel : group.members) {
      std::string settings;
      const Json json = EvselSettingsJson(group, evsel);
      for (const auto& setting : json.items()) {
        const Json& value = setting.value();
        absl::StrAppend(&settings, setting.key(), value.is_boolean() ? "" : "=",
                        value.is_boolean()  ? ""
                        : value.is_string() ? value.get<std::string>()
                                            : value.dump(),
                        " ");
      }
      table.AddRow({std::exchange(label, ""), absl::StrCat(evsel.id), evsel.name, evsel.PmuName(),
                    FormatCpuMap(evsel.cpus), absl::StrCat(evsel.type),
                    absl::StrCat("0x", absl::Hex(evsel.config[0])), settings});
    }
  }
  std::string text = table.Render() + (metrics.empty() ? "" : "\n");
  for (const Metric& metric : metrics)
    absl::StrAppend(&text, DescribeFormula(metric, [&](EvselId id) { return plan.NameOf(id); }),
                    "\n");
  return text;
}

}  // namespace pmuagent

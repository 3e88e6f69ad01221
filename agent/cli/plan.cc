#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/cli/commands.h"
#include "agent/collect/session/described_host.h"
#include "agent/collect/session/planned_events.h"
#include "agent/formats/codecs/plan_json.h"
#include "agent/render/text/plan_report.h"

namespace pmuagent {

absl::StatusOr<int> RunPlan(const PlanArguments& arguments) {
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read(arguments.machine));
  ASSIGN_OR_RETURN(
      const PlannedEvents planned,
      PlanRequest(host.machine, {arguments.events, arguments.metrics, arguments.strict}));
  const auto& [plan, metrics] = planned;
  for (const std::string& warning : plan.warnings) LogWarning(warning);
  RETURN_IF_ERROR(
      WriteStdout(arguments.json ? FormatPlanJson(plan, metrics) : FormatPlanText(plan, metrics)));
  return 0;
}

}  // namespace pmuagent

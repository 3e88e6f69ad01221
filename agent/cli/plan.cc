#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/cli/commands.h"
#include "agent/cli/described_host.h"
#include "agent/events/planner.h"
#include "agent/render/plan_output.h"

namespace pmuagent {

absl::StatusOr<int> RunPlan(const PlanArguments& arguments) {
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read(arguments.sysfs));
  ASSIGN_OR_RETURN(const Plan plan, PlanEvents(host.machine, arguments.events, arguments.strict));
  for (const std::string& warning : plan.warnings) LogWarning(warning);
  RETURN_IF_ERROR(WriteStdout(arguments.json ? FormatPlanJson(plan) : FormatPlanText(plan)));
  return 0;
}

}  // namespace pmuagent

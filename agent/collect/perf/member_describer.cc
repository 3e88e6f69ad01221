#include "agent/collect/perf/member_describer.h"

#include <utility>

#include "agent/base/text.h"
#include "agent/collect/perf/group_probe.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/plan/events/generic_descriptions.h"

namespace pmuagent {

Event DescribeEvsel(const Evsel& evsel, uint32_t group) {
  return {.id = evsel.id,
          .group = group,
          .origin = evsel.origin,
          .name = evsel.name,
          .requested = Printable(evsel.requested),
          .pmu = evsel.PmuName(),
          .cpus = FormatCpuMap(evsel.cpus),
          .unit = evsel.unit,
          .scale = evsel.scale,
          .meaning = evsel.meaning,
          .description = !evsel.filter.empty()
                             ? Printable("only the hits with " + evsel.filter)
                             : DescribeGenericEvent(*evsel.pmu, evsel.type, evsel.config[0]),
          .excludes_guests = evsel.exclude_guest || evsel.excludes_guests_by_default,
          .for_metrics = evsel.for_metrics,
          .precise_ip = IgnoresPrecision(*evsel.pmu) ? 0 : evsel.precise_ip};
}

Event MemberDescriber::Describe(const Group& group, const Evsel& member, uint32_t number) {
  Event event = DescribeEvsel(member, number);
  event.has_stacks = RoleOf(group, member) != Role::kCountsOnly && !options_.only_totals;
  event.read_by_leader = RoleOf(group, member) == Role::kReadByLeader;
  if (!event.has_stacks && !options_.only_totals && !member.snapshot &&
      SamplingLeader(group) != nullptr) {
    changes_.push_back(member.name +
                       " is only counted, since its leader cannot read so many members");
  } else if (!event.has_stacks && member.type == PERF_TYPE_TRACEPOINT && options_.takes_stacks) {
    changes_.push_back(member.name +
                       " is only counted, for the whole host: for stacks, name it as "
                       "SYSTEM:EVENT, without :u");
  }
  if (member.precise_ip > 0 && IgnoresPrecision(*member.pmu)) {
    warnings_.push_back(
        absl::StrCat(member.name, " is not precise, because ", member.pmu->name,
                     " has no precise sampling; a sample may land a few instructions late"));
  }
  event.has_exact = options_.exact && BelongsToTasks(member);
  if (options_.exact && member.IsClock() && !event.has_exact) {
    warnings_.push_back(member.name +
                        " has no exact totals: only its samples tell user time from the kernel's");
  }
  if (options_.only_totals && member.pmu->kind == PmuKind::kUncore &&
      !std::exchange(has_warned_of_uncore_, true))
    warnings_.push_back(member.requested +
                        " belongs to no task, so its count is that of the whole host");
  const bool runs_with_time = member.IsClock() || member.pmu->name == "msr";
  if (event.read_by_leader && runs_with_time && !IsCarried(group, member) &&
      !SamplingLeader(group)->IsClock()) {
    warnings_.push_back(absl::StrCat(
        member.name, " is read at the overflows of ", SamplingLeader(group)->name,
        ", so it includes the idle time and other tasks between them; let cpu-clock lead"));
  }
  return event;
}

}  // namespace pmuagent

#include "agent/collect/perf/negotiation.h"

#include <algorithm>
#include <cerrno>
#include <map>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "agent/collect/perf/hook_choice.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/member_describer.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/plan/events/event_rates.h"
#include "agent/plan/events/grouping.h"
#include "agent/plan/events/planner.h"
#include "agent/plan/events/terms.h"

namespace pmuagent {
namespace {

struct Refusal {
  Evsel evsel;
  uint32_t group;
  EventStatus status;
  std::string reason;
};

// Returns false if the event would then count nothing.
bool KeepToUserMode(Evsel& member, bool only_totals) {
  const bool is_of_scheduler =
      member.IsSoftware() && (member.config[0] == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                              member.config[0] == PERF_COUNT_SW_CPU_MIGRATIONS ||
                              member.config[0] == PERF_COUNT_SW_CGROUP_SWITCHES);
  if (member.exclude_user || is_of_scheduler || member.pmu->kind == PmuKind::kUncore ||
      (member.type == PERF_TYPE_TRACEPOINT && !member.hook_name.starts_with("syscalls:")))
    return false;
  member.kernel_is_forbidden = true;
  // A clock's total has the time in the kernel all the same.
  if (member.exclude_kernel || (only_totals && member.IsClock())) return true;
  StringView base = StringView(member.name).substr(0, member.name.find('#'));
  absl::ConsumeSuffix(&base, NameWithModifiers("/", member).substr(1));
  absl::ConsumeSuffix(&base, ":");
  member.exclude_kernel = member.exclude_hv = true;
  if (!member.named_by_user) member.name = NameWithModifiers(base, member);
  return true;
}

class Negotiator {
 public:
  Negotiator(const Machine& machine, const Plan& plan, const CounterOptions& options,
             const GroupProbe& probe)
      : machine_(machine), options_(options), probe_(probe), next_number_(plan.groups.size()) {
    for (const Group& group : plan.groups) {
      for (const Evsel& member : group.members) ++planned_counters_[member.pmu];
    }
  }

  absl::Status Add(const Group& planned, uint32_t number) {
    Group empty = planned;
    empty.members.clear();
    std::vector<Group> parts = {empty};
    for (Evsel member : planned.members) {
      if (options_.cpus && member.pmu->kind != PmuKind::kUncore) {
        member.cpus = Intersect(member.cpus, *options_.cpus);
      }
      if (!options_.takes_stacks && member.hook <= Hook::kTracepoint) member.can_sample = false;
      if (options_.user_mode_only && !KeepToUserMode(member, options_.only_totals)) {
        refusals_.push_back({member, number, EventStatus::kUnsupported,
                             "it counts in the kernel, where this user may not"});
      } else if (member.hook == Hook::kKprobe && machine_.FindPmu("kprobe") == nullptr) {
        refusals_.push_back(
            {member, number, EventStatus::kUnsupported, "this kernel has no kprobes"});
      } else if (options_.only_totals && member.IsClock() && !BelongsToTasks(member)) {
        refusals_.push_back({member, number, EventStatus::kUnsupported,
                             "only samples tell a clock's user time from the kernel's"});
      } else if (member.cpus.empty()) {
        refusals_.push_back(
            {member, number, EventStatus::kNotCounted, "none of its CPUs is in use"});
      } else {
        RETURN_IF_ERROR(Admit(parts, member, number));
      }
    }
    // The user has not asked for a metric's group, so it is no news that it is split.
    if (parts.size() > 1 && (options_.strict || !planned.members.front().for_metrics)) {
      changes_.push_back(absl::StrCat("the weak group of ", parts.front().members.front().name,
                                      " does not fit on the PMU, so it counts in ", parts.size(),
                                      " parts"));
    }
    for (Group& part : parts) Keep(part, &part == &parts.front() ? number : next_number_++);
    return absl::OkStatus();
  }

  absl::StatusOr<AcceptedPlan> Finish() && {
    DropSecondClocks();
    std::vector<Evsel*> all;
    for (Group& group : accepted_.groups) {
      for (Evsel& member : group.members) all.push_back(&member);
    }
    for (Refusal& refusal : refusals_) all.push_back(&refusal.evsel);
    MakeNamesUnique(all);
    ChooseTracepointHooks(accepted_.groups);
    ListEvents();
    const std::string changes = DescribeChanges();
    if (accepted_.groups.empty()) {
      return Failure("no event can be counted: ", changes,
                     "; try -e cpu-clock, or see `pmuagent list`");
    }
    if (changes.empty()) return std::move(accepted_);
    if (options_.strict)
      return Failure("--strict refuses to go on: ", changes, "; choose other events");
    accepted_.warnings.insert(accepted_.warnings.begin(), changes);
    return std::move(accepted_);
  }

 private:
  int TryAlone(const Group& group, Evsel& member) const {
    return FitAsMember(probe_, PrerequisitesOf(group, member), member);
  }

  // Nothing unless some of the PMU's counters count nothing. It is found out once for each PMU.
  std::optional<size_t> WorkingCounters(const Evsel& member) {
    constexpr size_t kAlwaysWorking = 2;
    const size_t wanted = planned_counters_[member.pmu];
    if (member.pmu->kind != PmuKind::kCore || wanted <= kAlwaysWorking) return std::nullopt;
    const auto [entry, added] = working_counters_.try_emplace(member.pmu);
    if (added) entry->second = FindWorkingCounters(probe_, machine_, member, wanted);
    return entry->second;
  }

  int TryIn(const Group& group, const Evsel& member) {
    const size_t used = std::ranges::count(group.members, member.pmu, &Evsel::pmu);
    return used >= WorkingCounters(member).value_or(SIZE_MAX) ? kSomeCountNothing
                                                              : TryAsMember(probe_, group, member);
  }

  // A member of a weak group goes in the first part that has room, so the parts are as large as
  // they can be. Returns why it fits nowhere, or 0.
  int Place(std::vector<Group>& parts, const Evsel& member) {
    int clash = 0;
    for (Group& part : parts) {
      if (clash = TryIn(part, member); clash != 0) continue;
      part.members.push_back(member);
      return 0;
    }
    if (!parts.front().weak || TryAsMember(probe_, {}, member) != 0) return clash;
    Group part = parts.front();
    part.members = {member};
    parts.push_back(std::move(part));
    return 0;
  }

  std::string WhyItDoesNotFit(const Group& group, const Evsel& member, int error) const {
    if (error == kSomeCountNothing)
      return "its group needs more counters than the hypervisor has free: split it, or add :W";
    Group imprecise = group;
    imprecise.members.push_back(member);
    for (Evsel& other : imprecise.members) other.precise_ip = 0;
    if (probe_(imprecise, *member.cpus.begin()) == 0)
      return "its group does not open at this precision: use :P, or split it";
    return absl::StrCat("its group has too many members for the PMU: split it, or add :W",
                        error == ENOSPC && NmiWatchdogIsOn()
                            ? ", or free a counter with 0 in /proc/sys/kernel/nmi_watchdog"
                            : "");
  }

  absl::Status Admit(std::vector<Group>& parts, Evsel member, uint32_t number) {
    const Group& group = parts.front();
    int error = TryAlone(group, member);
    if (error == EACCES || error == EPERM) return PermissionFailure("open " + member.name);
    if (error == EMFILE || error == ENFILE || error == ENOMEM)
      return SystemFailure("open " + member.name, error);
    if (error != 0 && member.precise_ip == 0) error = FallBack(member, error);
    if (error != 0 && !machine_.has_core_pmu()) error = Substitute(member, error);

    std::string reason;
    if (error != 0) {
      reason = Explain(member, error);
    } else if (const int clash = Place(parts, member); clash != 0) {
      reason = WhyItDoesNotFit(group, member, clash);
    }
    if (!reason.empty())
      refusals_.push_back({std::move(member), number, EventStatus::kUnsupported, reason});
    return absl::OkStatus();
  }

  // Some virtual PMUs count but raise no interrupt.
  int FallBack(Evsel& member, int error) {
    if (Substitute(member, error) == 0) return 0;
    Evsel counting = member;
    counting.can_sample = false;
    if (error != EOPNOTSUPP || FitAsMember(probe_, {}, counting) != 0) return error;
    member = counting;
    changes_.push_back(member.name + " cannot sample here, so it is only counted");
    return 0;
  }

  int Substitute(Evsel& member, int error) {
    if (member.meaning != Meaning::kCycles || member.type != PERF_TYPE_HARDWARE || error == EINVAL)
      return error;
    Evsel clock = member;
    clock.pmu = machine_.FindPmu("software");
    clock.type = PERF_TYPE_SOFTWARE;
    clock.config = {PERF_COUNT_SW_CPU_CLOCK};
    clock.meaning = Meaning::kClock;
    clock.unit = "ns";
    clock.rates = RatesOf(machine_, clock);
    clock.precise_ip = 0;
    clock.highest_precision = clock.excludes_guests_by_default = false;
    if (options_.only_totals) clock.exclude_user = clock.exclude_kernel = clock.exclude_hv = false;
    clock.name = NameWithModifiers("cpu-clock", clock);  // Even the user's name= was for cycles.
    if (TryAsMember(probe_, {}, clock) != 0) return error;
    substituted_[member.id] = member;
    member = std::move(clock);
    return 0;
  }

  std::string Explain(const Evsel& member, int error) const {
    if (member.pmu->kind == PmuKind::kCore && !machine_.has_core_pmu()) return "no hardware PMU";
    if (error == ENOENT) return "its PMU has no such event";
    if (error == ENOSPC || error == EBUSY) return "all the registers for it are taken";
    if (member.takes_data_address && member.highest_precision)
      return "it has a data address only as a precise event, which its PMU refuses";
    if (member.precise_ip > 0) return "its PMU refuses this precision: try :P";
    if (!member.can_sample &&
        (member.exclude_user || member.exclude_kernel || member.exclude_guest)) {
      return "its PMU takes no modifiers such as :u";
    }
    return absl::StrCat("the kernel refuses it: ", std::strerror(error));
  }

  void Keep(Group group, uint32_t number) {
    if (std::ranges::all_of(group.members, &Evsel::implicit)) return;
    // The kernel knows nothing of counters that do not work, and would run two groups at once.
    const auto working = working_counters_.find(&group.HostPmu());
    group.exclusive |= working != working_counters_.end() && working->second && !group.pinned;
    RaisePrecision(probe_, group);
    accepted_.groups.push_back(std::move(group));
    numbers_.push_back(number);
  }

  // A clock that stands in for cycles may be the same as another. If only a metric has asked for
  // one of the two, that one goes.
  void DropSecondClocks() {
    std::vector<Evsel> clocks;
    for (const Group& group : accepted_.groups)
      std::ranges::copy_if(group.members, std::back_inserter(clocks), &Evsel::IsClock);
    const auto identity = [](const Evsel& clock) {
      return std::tie(clock.config, clock.exclude_user, clock.exclude_kernel, clock.cpus);
    };
    for (const Evsel& stand_in : clocks) {
      const auto other = std::ranges::find_if(clocks, [&](const Evsel& clock) {
        return identity(clock) == identity(stand_in) && !substituted_.contains(clock.id);
      });
      if (!substituted_.contains(stand_in.id) || other == clocks.end()) continue;
      if (stand_in.for_metrics) {
        const Evsel& cycles = substituted_.at(stand_in.id);
        refusals_.push_back(
            {cycles, Remove(stand_in.id), EventStatus::kUnsupported, Explain(cycles, ENOENT)});
      } else if (other->for_metrics) {
        Remove(other->id);
        serves_for_[stand_in.id] = other->id;
      }
    }
    for (const Refusal& refusal : refusals_) substituted_.erase(refusal.evsel.id);
  }

  // Returns the number of the group that had it.
  uint32_t Remove(EvselId id) {
    for (size_t index = 0; index < accepted_.groups.size(); ++index) {
      std::vector<Evsel>& members = accepted_.groups[index].members;
      if (std::erase_if(members, [&](const Evsel& member) { return member.id == id; }) == 0)
        continue;
      const uint32_t number = numbers_[index];
      if (!members.empty()) return number;
      accepted_.groups.erase(accepted_.groups.begin() + static_cast<ptrdiff_t>(index));
      numbers_.erase(numbers_.begin() + static_cast<ptrdiff_t>(index));
      return number;
    }
    return 0;
  }

  void ListEvents() {
    MemberDescriber describer(options_, changes_, accepted_.warnings);
    for (const Group& group : accepted_.groups) {
      for (const Evsel& member : group.members) {
        if (member.implicit) continue;
        Event event = describer.Describe(group, member, numbers_[&group - accepted_.groups.data()]);
        if (substituted_.contains(member.id)) event.status = EventStatus::kSubstituted;
        if (serves_for_.contains(member.id)) event.serves_for = serves_for_.at(member.id);
        accepted_.events.push_back(std::move(event));
      }
    }
    for (const Refusal& refusal : refusals_) {
      if (refusal.evsel.implicit) continue;
      Event& event = accepted_.events.emplace_back(DescribeEvsel(refusal.evsel, refusal.group));
      event.status = refusal.status;
      event.reason = refusal.reason;
    }
    std::sort(accepted_.events.begin(), accepted_.events.end(),
              [](const Event& a, const Event& b) { return a.id < b.id; });
  }

  // One sentence for everything, so that a machine without a PMU is told so once.
  std::string DescribeChanges() const {
    std::vector<std::string> parts;
    std::map<std::string, std::vector<std::string>> dropped;
    for (const Event& event : accepted_.events) {
      if (event.status == EventStatus::kSubstituted) {
        parts.push_back(
            absl::StrCat(substituted_.at(event.id).name, " is replaced by ", event.name));
      } else if (event.status == EventStatus::kUnsupported) {
        dropped[event.reason].push_back(event.name);
      }
    }
    const bool no_pmu =
        !machine_.has_core_pmu() && (!parts.empty() || dropped.contains("no hardware PMU"));
    for (const auto& [reason, names] : dropped) {
      parts.push_back(absl::StrCat(absl::StrJoin(names, ", "), names.size() == 1 ? " is" : " are",
                                   " not supported",
                                   reason == "no hardware PMU" ? "" : " (" + reason + ")"));
    }
    parts.insert(parts.end(), changes_.begin(), changes_.end());
    return absl::StrCat(no_pmu ? "this machine has no hardware PMU, so " : "",
                        absl::StrJoin(parts, ", and "));
  }

  const Machine& machine_;
  const CounterOptions& options_;
  const GroupProbe& probe_;
  uint32_t next_number_;
  AcceptedPlan accepted_;
  std::vector<uint32_t> numbers_;  // Of the accepted groups.
  std::vector<Refusal> refusals_;
  std::map<EvselId, Evsel> substituted_;  // As they were planned.
  std::map<EvselId, EvselId> serves_for_;
  std::map<const Pmu*, size_t> planned_counters_;
  std::map<const Pmu*, std::optional<size_t>> working_counters_;
  std::vector<std::string> changes_;
};

}  // namespace

absl::StatusOr<AcceptedPlan> Negotiate(const Machine& machine, const Plan& plan,
                                       const CounterOptions& options, const GroupProbe& probe) {
  Negotiator negotiator(machine, plan, options, probe);
  for (const Group& group : plan.groups)
    RETURN_IF_ERROR(negotiator.Add(group, &group - plan.groups.data()));
  ASSIGN_OR_RETURN(AcceptedPlan accepted, std::move(negotiator).Finish());
  accepted.warnings.insert(accepted.warnings.begin(), plan.warnings.begin(), plan.warnings.end());
  return accepted;
}

}  // namespace pmuagent

#include "agent/plan/metrics/metric_planner.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "agent/plan/events/generic_events.h"
#include "agent/plan/events/grouping.h"
#include "agent/plan/events/planner.h"
#include "agent/plan/events/terms.h"
#include "agent/plan/metrics/catalog.h"

namespace pmuagent {
namespace {

bool CountsTheSame(const Evsel& a, const Evsel& b) {
  const auto identity = [](const Evsel& evsel) {
    return std::tie(evsel.pmu, evsel.type, evsel.config, evsel.bp_type, evsel.exclude_user,
                    evsel.exclude_kernel, evsel.exclude_host, evsel.exclude_guest, evsel.hook,
                    evsel.hook_binary, evsel.hook_name);
  };
  return identity(a) == identity(b);
}

const Evsel* FindIn(const Group& group, const Evsel& wanted) {
  const auto found = std::ranges::find_if(group.members, [&](const Evsel& member) {
    return !member.implicit && member.cpus == wanted.cpus && CountsTheSame(member, wanted);
  });
  return found == group.members.end() ? nullptr : &*found;
}

class MetricPlanner {
 public:
  MetricPlanner(const Machine& machine, const MetricPlanning& planning, Plan& plan)
      : machine_(machine), planning_(planning), plan_(plan), users_groups_(plan.groups.size()) {}

  absl::StatusOr<Metric> Add(const WantedMetric& wanted) {
    std::vector<Need> needs;
    for (const std::string& spec : wanted.events) {
      ASSIGN_OR_RETURN(std::vector<Evsel> evsels, Resolve(spec));
      for (Evsel& evsel : evsels) needs.push_back({spec, std::move(evsel)});
    }
    // The first event of a report is the one that sorts it, and time serves best.
    std::stable_partition(needs.begin(), needs.end(), [](const Need& need) {
      return need.evsel.meaning == Meaning::kCycles || need.evsel.IsClock();
    });
    Place(needs, wanted.spans_groups);
    if (next_id_ > kMaxEvsels)
      return UsageError("it makes more than ", kMaxEvsels, " events; name fewer metrics");

    Metric metric = wanted.metric;
    ASSIGN_OR_RETURN(metric.expression,
                     metric.expression.ReplaceNames([&](const std::string& spec) {
                       std::optional<Expression> sum;
                       for (const Need& need : needs) {
                         if (need.spec != spec) continue;
                         Expression count = Expression::CountOf(need.id.value_or(0));
                         if (need.evsel.scale != 1)
                           count = Expression::Constant(need.evsel.scale) * count;
                         sum = sum ? *sum + count : count;
                       }
                       return sum.value_or(Expression());
                     }));
    return metric;
  }

 private:
  // One evsel that a formula needs, and then the planned one that serves for it.
  struct Need {
    std::string spec;
    Evsel evsel;
    std::optional<EvselId> id;
  };
  using Needs = std::vector<Need*>;

  // A formula may use the name of one of the user's events, such as `off-cpu` or one given by
  // name=.
  absl::StatusOr<std::vector<Evsel>> Resolve(const std::string& spec) {
    for (const Evsel* evsel : EvselsOf(plan_)) {
      const bool has_own_name = (evsel->named_by_user && !evsel->for_metrics) || evsel->IsWeighed();
      if (has_own_name && absl::EqualsIgnoreCase(evsel->name, spec)) return std::vector{*evsel};
    }
    ASSIGN_OR_RETURN(std::vector<Evsel> evsels, ResolveSpec(machine_, spec));
    for (Evsel& evsel : evsels) {
      evsel.for_metrics = true;
      evsel.always_counts |= IsSteadyTopdownEvent(machine_, evsel);
      if (!evsel.named_by_user) continue;
      // This is one of our own formulas' events: an encoding under its vendor's name.
      const std::string prefix = evsel.pmu->name + "/";
      evsel.requested = std::string(absl::StripSuffix(absl::StripPrefix(evsel.name, prefix), "/"));
      evsel.meaning = MeaningOf(PERF_TYPE_RAW, 0, evsel.requested);
    }
    return evsels;
  }

  // Intel's `topdown-*` events, and the `slots` that leads them, use no general counter.
  bool IsInTopdownGroup(const Evsel& evsel) const {
    return IsTopdownMetric(evsel) ||
           (planning_.use == MetricUse::kCounting && IsTopdownSlots(evsel));
  }

  void Place(std::vector<Need>& needs, bool spans_groups) {
    std::vector<std::pair<const Pmu*, Needs>> by_pmu;
    Needs software;
    for (Need& need : needs) {
      if (IsInTopdownGroup(need.evsel)) {
        PlaceUnderSlots(need);
      } else if (!need.evsel.IsHardware()) {
        software.push_back(&need);
      } else {
        auto place =
            std::ranges::find(by_pmu, need.evsel.pmu, &decltype(by_pmu)::value_type::first);
        if (place == by_pmu.end()) place = by_pmu.insert(place, {need.evsel.pmu, {}});
        place->second.push_back(&need);
      }
    }
    std::optional<size_t> group;
    for (const auto& [pmu, of_pmu] : by_pmu) group = PlaceOnPmu(of_pmu, spans_groups);
    PlaceSoftware(software, by_pmu.size() == 1 && by_pmu.front().first->kind == PmuKind::kCore
                                ? group
                                : std::nullopt);
  }

  // Looks in the first `count` groups. Returns the one that has the event.
  std::optional<size_t> Share(Need& need, size_t count) const {
    for (size_t index = 0; index < count; ++index) {
      const Evsel* member = FindIn(plan_.groups[index], need.evsel);
      if (member == nullptr) continue;
      need.id = member->id;
      return index;
    }
    return std::nullopt;
  }

  void Join(size_t index, Need& need) {
    if (need.id) return;
    Group& group = plan_.groups[index];
    if (const Evsel* member = FindIn(group, need.evsel)) {
      need.id = member->id;
      return;
    }
    Evsel& added = group.members.emplace_back(need.evsel);
    need.id = added.id = next_id_++;
    // Cycles of each kind of core add up to one column, whatever their vendor calls them.
    const std::string written =
        added.meaning == Meaning::kCycles && added.named_by_user ? "" : added.requested;
    const bool is_copy = !used_origins_.emplace(written, added.pmu).second;
    added.origin = first_origin_ +
                   (is_copy ? added.id : origins_.try_emplace(written, added.id).first->second);
  }

  // If our count of the PMU's counters is wrong, a weak group is split and still counts.
  size_t NewGroup(bool weak) {
    plan_.groups.push_back({.weak = weak});
    return plan_.groups.size() - 1;
  }

  bool CanJoin(size_t index, const Evsel& evsel) const {
    const Group& group = plan_.groups[index];
    return !group.pinned && !group.exclusive && !group.leader_reads_all &&
           group.members.front().cpus == evsel.cpus &&
           std::ranges::none_of(group.members,
                                [&](const Evsel& member) { return IsInTopdownGroup(member); });
  }

  void PlaceUnderSlots(Need& need) {
    if (Share(need, plan_.groups.size())) return;
    const auto led = std::ranges::find_if(plan_.groups, [&](const Group& group) {
      const Evsel& leader = group.members.front();
      return leader.pmu == need.evsel.pmu && IsTopdownSlots(leader) && !leader.can_sample;
    });
    const size_t index = led != plan_.groups.end() ? led - plan_.groups.begin() : NewGroup(false);
    if (plan_.groups[index].members.empty()) {
      Need slots{
          .evsel =
              Resolve(need.evsel.pmu->name + "/slots/").value_or(std::vector{need.evsel}).front()};
      slots.evsel.can_sample = false;
      Join(index, slots);
    }
    need.evsel.can_sample = false;
    Join(index, need);
  }

  size_t GeneralCounters(const Pmu& pmu) const {
    constexpr size_t kUsual = 4;
    const std::optional<CpuId> id = machine_.CpuIdOf(pmu);
    if (pmu.kind != PmuKind::kCore) return kUsual;
    if (id && id->vendor == Vendor::kAmd) return planning_.has_nmi_watchdog ? 5 : 6;
    const Core core = machine_.CoreOf(pmu);
    if (core == Core::kIceLake || core == Core::kGoldenCove) return 8;
    return core == Core::kGracemont || core == Core::kCrestmont || pmu.name.starts_with("arm")
               ? 6
               : kUsual;
  }

  bool HasFixedCounter(const Evsel& evsel) const {
    const std::optional<CpuId> id = machine_.CpuIdOf(*evsel.pmu);
    if (evsel.pmu->kind != PmuKind::kCore || !id || id->vendor == Vendor::kAmd) return false;
    if (evsel.meaning == Meaning::kCycles) return !planning_.has_nmi_watchdog;
    return id->vendor == Vendor::kIntel &&
           (evsel.meaning == Meaning::kInstructions || IsTopdownSlots(evsel));
  }

  bool Fit(Group group, const Needs& needs) const {
    for (const Need* need : needs) {
      if (!need->id && FindIn(group, need->evsel) == nullptr) group.members.push_back(need->evsel);
    }
    const size_t used = std::ranges::count_if(group.members, [&](const Evsel& evsel) {
      return evsel.IsHardware() && !HasFixedCounter(evsel);
    });
    return used <= GeneralCounters(*needs.front()->evsel.pmu);
  }

  // The group that has room and most of the events already. Of the user's, only `own` may grow.
  std::optional<size_t> BestGroupFor(const Needs& needs, std::optional<size_t> own) const {
    std::optional<size_t> best;
    ptrdiff_t most = -1;
    for (size_t index = 0; index < plan_.groups.size(); ++index) {
      const Group& group = plan_.groups[index];
      if ((index < users_groups_ && index != own) || &group.HostPmu() != needs.front()->evsel.pmu ||
          !CanJoin(index, needs.front()->evsel) || !Fit(group, needs))
        continue;
      const ptrdiff_t shared = std::ranges::count_if(
          needs, [&](const Need* need) { return FindIn(group, need->evsel) != nullptr; });
      if (shared <= most) continue;
      most = shared;
      best = index;
    }
    return best;
  }

  // A formula that fits on the PMU gets a group with all of its events, even if another metric's
  // group has some of them. Otherwise it has to span groups anyway. Returns the last group used.
  size_t PlaceOnPmu(const Needs& needs, bool spans_groups) {
    const bool shares_all = spans_groups || !Fit({}, needs);
    std::optional<size_t> last;
    for (Need* need : needs) {
      if (const auto found = Share(*need, shares_all ? plan_.groups.size() : users_groups_))
        last = found;
    }
    if (last && std::ranges::all_of(needs, [](const Need* need) { return need->id.has_value(); }))
      return *last;
    std::optional<size_t> index = BestGroupFor(needs, last);
    for (Need* need : needs) {
      if (need->id) continue;
      if (!index || !Fit(plan_.groups[*index], {need})) index = NewGroup(true);
      Join(*index, *need);
    }
    return index.value_or(0);
  }

  // Software events need no counter, so one of each serves every formula.
  void PlaceSoftware(const Needs& needs, std::optional<size_t> group) {
    for (Need* need : needs) {
      const std::optional<size_t> found = Share(*need, plan_.groups.size());
      if (!group) group = found;
    }
    for (Need* need : needs) {
      if (need->id) continue;
      if (!group || !CanJoin(*group, need->evsel)) group = NewGroup(false);
      Join(*group, *need);
    }
  }

  const Machine& machine_;
  const MetricPlanning planning_;
  Plan& plan_;
  const size_t users_groups_;
  EvselId next_id_ = plan_.FirstFree(&Evsel::id);
  uint32_t first_origin_ = plan_.FirstFree(&Evsel::origin);
  std::map<std::string, uint32_t> origins_;  // By the event as it was written.
  std::set<std::pair<std::string, const Pmu*>> used_origins_;
};

}  // namespace

absl::StatusOr<std::vector<Metric>> PlanMetrics(const Machine& machine,
                                                const std::vector<std::string>& lists,
                                                const MetricPlanning& planning, Plan& plan) {
  std::vector<Metric> metrics;
  if (lists.empty()) return metrics;
  ASSIGN_OR_RETURN(std::vector<WantedMetric> all,
                   MetricCatalog(&machine, planning.use).Select(lists));
  MetricPlanner planner(machine, planning, plan);
  for (WantedMetric& wanted : all) {
    if (wanted.beside_watchdog && planning.has_nmi_watchdog) {
      wanted.metric.expression = *wanted.beside_watchdog;
      wanted.events = wanted.metric.expression.Names();
    }
    absl::StatusOr<Metric> metric = planner.Add(wanted);
    if (!metric.ok())
      return UsageError("in the metric ", wanted.metric.name, ", ", metric.status().message());
    metrics.push_back(*std::move(metric));
  }
  if (plan.groups.empty()) return UsageError("these metrics use no event; add one with -e");
  MakeNamesUnique(EvselsOf(plan));
  return metrics;
}

}  // namespace pmuagent

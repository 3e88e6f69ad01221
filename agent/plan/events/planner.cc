#include "agent/plan/events/planner.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/plan/events/grouping.h"
#include "agent/plan/events/parser.h"
#include "agent/plan/events/resolver.h"
#include "agent/plan/events/terms.h"

namespace pmuagent {
namespace {

// A group's modifiers add to each member's own.
absl::Status ApplyModifiers(const Modifiers& own, const Modifiers& of_group, Evsel& evsel) {
  const Modifiers all{own.letters + of_group.letters};
  if (all.Has('u') || all.Has('k') || all.Has('h')) {
    evsel.exclude_user = !all.Has('u');
    evsel.exclude_kernel = !all.Has('k');
    evsel.exclude_hv = !all.Has('h');
  }
  if (all.Has('G') || all.Has('H')) {
    evsel.exclude_guest = !all.Has('G');
    evsel.exclude_host = !all.Has('H');
  } else {
    evsel.excludes_guests_by_default = evsel.pmu->kind == PmuKind::kCore;
  }
  evsel.exclude_idle = all.Has('I');
  evsel.highest_precision = all.Has('P');
  evsel.precise_ip = static_cast<int>(std::count(all.letters.begin(), all.letters.end(), 'p'));
  if (evsel.precise_ip > 3) {
    return ErrorAt(of_group.Has('p') ? of_group.position : own.position,
                   "the precise level is above 3; use at most three p's, the group's included");
  }
  // A probe is hit where it was put, so a group's :u or :p says nothing about it.
  if (evsel.hook > Hook::kTracepoint) {
    evsel.exclude_user = evsel.exclude_kernel = evsel.exclude_hv = evsel.highest_precision = false;
    evsel.exclude_idle = evsel.exclude_host = evsel.exclude_guest = false;
    evsel.precise_ip = 0;
  }
  if (!evsel.named_by_user) evsel.name = NameWithModifiers(evsel.name, evsel);
  return absl::OkStatus();
}

absl::Status CheckMemberModifiers(const Modifiers& modifiers, bool leads) {
  if (modifiers.Has('W')) {
    return ErrorAt(modifiers.position, "W applies only to groups; write {a,b}:W");
  }
  if (!leads && (modifiers.Has('D') || modifiers.Has('e'))) {
    return ErrorAt(modifiers.position,
                   "only a leader can be pinned or exclusive; put D or e after the closing brace");
  }
  return absl::OkStatus();
}

// `cycles (cpus 0-7), imc/x/ (8 PMUs, cpus 0,16)`
std::string DescribeMembers(const std::vector<Evsel>& members) {
  std::map<uint32_t, std::vector<const Evsel*>> by_origin;
  for (const Evsel& member : members) by_origin[member.origin].push_back(&member);
  std::vector<std::string> parts;
  for (const auto& [origin, units] : by_origin) {
    CpuMap cpus;
    for (const Evsel* unit : units) cpus.insert(unit->cpus.begin(), unit->cpus.end());
    parts.push_back(absl::StrCat(
        units.front()->requested, " (",
        units.size() > 1 ? absl::StrCat(units.size(), " PMUs") : units.front()->pmu->name,
        ", cpus ", FormatCpuMap(cpus), ")"));
  }
  return absl::StrJoin(parts, ", ");
}

std::set<uint32_t> OriginsOf(const std::vector<Evsel>& evsels) {
  std::set<uint32_t> origins;
  for (const Evsel& evsel : evsels) {
    if (!evsel.implicit) origins.insert(evsel.origin);
  }
  return origins;
}

class Planner {
 public:
  Planner(const Machine& machine, bool strict) : machine_(machine), strict_(strict) {}

  absl::Status AddList(StringView spec) {
    ASSIGN_OR_RETURN(const std::vector<GroupSyntax> groups, ParseEventList(spec));
    for (const GroupSyntax& group : groups) {
      ASSIGN_OR_RETURN(const std::vector<Evsel> members, ResolveMembers(group));
      if (group.braced) {
        RETURN_IF_ERROR(AddGroup(group, members));
      } else {
        for (const Evsel& evsel : members) AddSingle(group, evsel);
      }
    }
    return absl::OkStatus();
  }

  size_t group_count() const { return plan_.groups.size(); }

  absl::Status Filter(size_t first_group, const std::string& filter) {
    bool has_tracepoint = false;
    for (Group& group : std::span(plan_.groups).subspan(first_group)) {
      for (Evsel& member : group.members) {
        if (member.hook != Hook::kTracepoint) continue;
        member.filter = filter;
        has_tracepoint = true;
      }
    }
    return has_tracepoint ? absl::OkStatus() : UsageError(kFilterNeedsTracepoint);
  }

  Plan Finish() && {
    for (std::vector<Evsel>& members : SplitByPmuAndCpus(loose_topdown_)) {
      Append({.modifiers = loose_topdown_modifiers_}, std::move(members), false);
    }
    const std::vector<Evsel*> all = EvselsOf(plan_);
    for (EvselId id = 0; id < all.size(); ++id) {
      all[id]->id = id;
      if (all[id]->implicit) all[id]->origin = next_origin_++;
    }
    MakeNamesUnique(all);
    return std::move(plan_);
  }

  absl::StatusOr<std::vector<Evsel>> ResolveMembers(const GroupSyntax& group) {
    std::vector<Evsel> members;
    for (const EventSyntax& event : group.members) {
      RETURN_IF_ERROR(CheckMemberModifiers(event.modifiers, members.empty()));
      ASSIGN_OR_RETURN(std::vector<Evsel> evsels, ResolveEvent(machine_, event, plan_.warnings));
      evsel_count_ += evsels.size();
      if (evsel_count_ > kMaxEvsels) {
        return ErrorAt(event.name.position,
                       absl::StrCat("more than ", kMaxEvsels, " events match; name fewer"));
      }
      for (Evsel& evsel : evsels) {
        // Each tracepoint of a glob is an event of its own, not one more unit of the same.
        if (&evsel == &evsels.front() || evsel.type == PERF_TYPE_TRACEPOINT) ++next_origin_;
        evsel.origin = next_origin_ - 1;
        RETURN_IF_ERROR(ApplyModifiers(event.modifiers, group.modifiers, evsel));
        members.push_back(evsel);
      }
    }
    return members;
  }

 private:
  void AddSingle(const GroupSyntax& written, const Evsel& evsel) {
    // Metrics written one by one still share the one `slots` counter.
    if (IsTopdownMetric(evsel) || IsTopdownSlots(evsel)) {
      loose_topdown_.push_back(evsel);
      loose_topdown_modifiers_.letters += written.members.front().modifiers.letters;
    } else {
      Append(written, {evsel}, true);
    }
  }

  absl::Status AddGroup(const GroupSyntax& written, const std::vector<Evsel>& members) {
    const size_t written_count = OriginsOf(members).size();
    bool torn = false;
    for (std::vector<Evsel>& part : SplitByPmuAndCpus(members)) {
      const std::set<uint32_t> origins = OriginsOf(part);
      torn |= origins.size() < written_count;
      Append(written, std::move(part), origins.contains(members.front().origin));
    }
    if (!torn) return absl::OkStatus();
    const bool topdown = std::any_of(members.begin(), members.end(), IsTopdownMetric);
    const std::string cause =
        absl::StrCat("members differ in PMU or cpu map", topdown ? ", or are top-down metrics" : "",
                     ": ", DescribeMembers(members));
    if (strict_) {
      return Failure("a group cannot hold, because its ", cause,
                     "; write separate groups, or drop --strict");
    }
    plan_.warnings.push_back("a group was split, because its " + cause);
    return absl::OkStatus();
  }

  void Append(const GroupSyntax& written, std::vector<Evsel> members, bool has_written_leader) {
    const auto has = [&](char letter) {
      return written.modifiers.Has(letter) ||
             (has_written_leader && written.members.front().modifiers.Has(letter));
    };
    plan_.groups.push_back({.name = written.name,
                            .members = std::move(members),
                            .pinned = has('D'),
                            .exclusive = has('e'),
                            .weak = has('W'),
                            .leader_reads_all = has('S')});
  }

  const Machine& machine_;
  const bool strict_;
  Plan plan_;
  std::vector<Evsel> loose_topdown_;
  Modifiers loose_topdown_modifiers_;
  uint32_t next_origin_ = 0;
  size_t evsel_count_ = 0;
};

void AddWeighedEvents(const Machine& machine,
                      std::initializer_list<std::pair<Hook, const char*>> events, const char* unit,
                      Meaning meaning, Plan& plan) {
  EvselId id = plan.FirstFree(&Evsel::id);
  Group& group = plan.groups.emplace_back(Group{.pinned = true});
  for (const auto& [hook, name] : events) {
    Evsel& evsel = group.members.emplace_back(EvselOfHook(machine, hook));
    evsel.origin = evsel.id = id++;
    evsel.requested = evsel.name = name;
    evsel.unit = unit;
    evsel.meaning = meaning;
  }
}

}  // namespace

absl::StatusOr<Plan> PlanEvents(const Machine& machine, const std::vector<std::string>& specs,
                                bool strict, const std::map<size_t, std::string>& filters) {
  Planner planner(machine, strict);
  for (size_t index = 0; index < specs.size(); ++index) {
    const size_t first_group = planner.group_count();
    RETURN_IF_ERROR(PointAtError(planner.AddList(specs[index]), specs[index]));
    if (filters.contains(index)) RETURN_IF_ERROR(planner.Filter(first_group, filters.at(index)));
  }
  return std::move(planner).Finish();
}

absl::StatusOr<std::vector<Evsel>> ResolveSpec(const Machine& machine, StringView spec) {
  ASSIGN_OR_RETURN(const std::vector<GroupSyntax> groups, ParseEventList(spec));
  if (groups.size() != 1 || groups.front().braced)
    return UsageError("'", spec, "' is not one event; name each on its own");
  return Planner(machine, false).ResolveMembers(groups.front());
}

std::vector<Evsel*> EvselsOf(Plan& plan) {
  std::vector<Evsel*> all;
  for (Group& group : plan.groups) {
    for (Evsel& member : group.members) all.push_back(&member);
  }
  return all;
}

void AddWaitEvents(const Machine& machine, Plan& plan) {
  AddWeighedEvents(machine, {{Hook::kSleep, "off-cpu"}, {Hook::kRunQueue, "run-queue"}}, "ns",
                   Meaning::kWait, plan);
}

void AddAllocationEvents(const Machine& machine, Plan& plan) {
  AddWeighedEvents(machine, {{Hook::kAllocated, "allocated"}, {Hook::kLive, "live"}}, "bytes",
                   Meaning::kOther, plan);
}

std::string NameWithModifiers(StringView base, const Evsel& evsel) {
  std::string letters;
  if (evsel.exclude_user || evsel.exclude_kernel || evsel.exclude_hv) {
    if (!evsel.exclude_user) letters += 'u';
    if (!evsel.exclude_kernel) letters += 'k';
    if (!evsel.exclude_hv) letters += 'h';
  }
  if (evsel.exclude_idle) letters += 'I';
  if (evsel.exclude_host) letters += 'G';
  if (evsel.exclude_guest) letters += 'H';
  letters += evsel.highest_precision ? "P" : std::string(evsel.precise_ip, 'p');
  return absl::StrCat(base, letters.empty() || absl::EndsWith(base, "/") ? "" : ":", letters);
}

void MakeNamesUnique(std::vector<Evsel*> evsels) {
  std::sort(evsels.begin(), evsels.end(), [](auto* a, auto* b) { return a->id < b->id; });
  std::set<std::string> taken;
  for (Evsel* evsel : evsels) {
    const std::string base = evsel->name.substr(0, evsel->name.find('#'));
    evsel->name = base;
    for (int copy = 2; !taken.insert(evsel->name).second; ++copy) {
      evsel->name = absl::StrCat(base, "#", copy);
    }
  }
}

}  // namespace pmuagent

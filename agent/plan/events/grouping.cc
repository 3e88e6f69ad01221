#include "agent/plan/events/grouping.h"

#include <algorithm>

#include "agent/plan/events/terms.h"

namespace pmuagent {
namespace {

constexpr uint64_t kSlotsConfig = 0x400;

// Atom cores and Skylake give ordinary events the same names, so the encoding decides.
bool IsRawOnTopdownPmu(const Evsel& evsel) {
  return evsel.pmu->kind == PmuKind::kCore && evsel.type == evsel.pmu->type &&
         evsel.pmu->FindAlias("slots") != nullptr;
}

// What the members of one resulting group have in common.
struct Home {
  const Pmu* pmu = nullptr;  // Null if all of them are software.
  bool topdown = false;
  CpuMap cpus;

  bool operator==(const Home&) const = default;
};

Home OwnHome(const Evsel& evsel, const std::vector<Evsel>& members) {
  if (evsel.pmu->kind == PmuKind::kSoftware) return {.cpus = evsel.cpus};
  const bool leads_metrics =
      IsTopdownSlots(evsel) && std::any_of(members.begin(), members.end(), [&](const Evsel& other) {
        return other.pmu == evsel.pmu && IsTopdownMetric(other);
      });
  return {evsel.pmu, IsTopdownMetric(evsel) || leads_metrics, evsel.cpus};
}

// A software member follows the sampling hardware members if they cover exactly its CPUs.
std::vector<Home> HomesOf(const Evsel& evsel, const std::vector<Evsel>& members) {
  if (evsel.pmu->kind == PmuKind::kSoftware) {
    std::vector<Home> hosts;
    CpuMap covered;
    for (const Evsel& other : members) {
      if (other.pmu->kind == PmuKind::kSoftware || !other.can_sample) continue;
      const Home home = OwnHome(other, members);
      if (home.topdown || home.cpus.empty() || !Intersect(covered, home.cpus).empty()) continue;
      hosts.push_back(home);
      covered.insert(home.cpus.begin(), home.cpus.end());
    }
    if (!hosts.empty() && covered == evsel.cpus) return hosts;
  }
  return {OwnHome(evsel, members)};
}

void PutSlotsFirst(std::vector<Evsel>& group) {
  const auto slots = std::find_if(group.begin(), group.end(), IsTopdownSlots);
  if (slots != group.end()) {
    std::rotate(group.begin(), slots, slots + 1);
  } else {
    Evsel added = BlankEvsel(*group.front().pmu);
    added.name = added.requested = added.pmu->name + "/slots/";
    added.implicit = true;
    added.config[0] = kSlotsConfig;
    added.exclude_user = group.front().exclude_user;
    added.exclude_kernel = group.front().exclude_kernel;
    added.exclude_hv = group.front().exclude_hv;
    added.excludes_guests_by_default = group.front().excludes_guests_by_default;
    group.insert(group.begin(), std::move(added));
  }
  for (Evsel& member : group) member.can_sample = false;
}

}  // namespace

bool IsTopdownMetric(const Evsel& evsel) {
  return IsRawOnTopdownPmu(evsel) && (evsel.config[0] & 0xf8ff) == 0x8000;
}

bool IsTopdownSlots(const Evsel& evsel) {
  return IsRawOnTopdownPmu(evsel) && evsel.config[0] == kSlotsConfig;
}

bool NeedsAuxiliaryEvent(const Evsel& evsel) {
  constexpr uint64_t kLoadLatencyConfig = 0x01cd;
  return evsel.takes_data_address && evsel.type == evsel.pmu->type &&
         (evsel.config[0] & 0xffff) == kLoadLatencyConfig &&
         evsel.pmu->FindAlias(kAuxiliaryEvent) != nullptr;
}

bool IsAuxiliaryEvent(const Evsel& evsel) {
  constexpr uint64_t kAuxiliaryConfig = 0x8203;
  return evsel.type == evsel.pmu->type && evsel.config[0] == kAuxiliaryConfig &&
         evsel.pmu->FindAlias(kAuxiliaryEvent) != nullptr;
}

std::vector<std::vector<Evsel>> SplitByPmuAndCpus(const std::vector<Evsel>& members) {
  std::vector<Home> homes;
  std::vector<std::vector<Evsel>> groups;
  for (const Evsel& member : members) {
    for (const Home& home : HomesOf(member, members)) {
      const size_t index = std::find(homes.begin(), homes.end(), home) - homes.begin();
      if (index == homes.size()) {
        homes.push_back(home);
        groups.emplace_back();
      }
      groups[index].emplace_back(member).cpus = home.cpus;
    }
  }
  for (size_t index = 0; index < groups.size(); ++index) {
    if (homes[index].topdown) PutSlotsFirst(groups[index]);
  }
  return groups;
}

}  // namespace pmuagent

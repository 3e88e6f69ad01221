#include "agent/profile/analysis/pmu_sums.h"

#include <algorithm>
#include <map>

#include "agent/profile/analysis/comparison.h"

namespace pmuagent {
namespace {

void AddSum(const ValueChoice& parts, EvselId id, uint32_t first_free_group, Profile& profile) {
  const auto is_part = [&](EvselId other) {
    return std::find(parts.ids.begin(), parts.ids.end(), other) != parts.ids.end();
  };
  Event sum = *std::find_if(profile.events.begin(), profile.events.end(),
                            [&](const Event& event) { return event.id == parts.ids.front(); });
  sum.id = id;
  sum.name = parts.name;
  sum.group += first_free_group;
  sum.books = {};
  sum.samples = sum.scaled_total = sum.scaled_lost = sum.in_doubt = 0;
  for (const Event& event : profile.events) {
    if (!is_part(event.id)) continue;
    sum.books += event.books;
    sum.samples += event.samples;
    sum.scaled_total += event.scaled_total;
    sum.scaled_lost += event.scaled_lost;
    sum.in_doubt += event.in_doubt;
  }
  profile.events.push_back(std::move(sum));
  for (size_t index = 0, count = profile.samples.size(); index < count; ++index) {
    Sample sample = profile.samples[index];
    if (is_part(std::exchange(sample.evsel, id))) profile.samples.push_back(sample);
  }
}

}  // namespace

void AddSumsOverPmus(Profile& now, Profile* base, ValueChoice& value) {
  std::map<uint32_t, ValueChoice> by_origin;
  for (const Event* event : base != nullptr ? SharedColumns(*base, now) : ColumnsOf(now))
    by_origin[event->origin].Add(*event);
  std::vector<Profile*> profiles = {&now};
  if (base != nullptr) profiles.push_back(base);
  EvselId id = 0;
  uint32_t first_free_group = 0;
  for (const Profile* profile : profiles) {
    for (const Event& event : profile->events) {
      id = std::max(id, event.id + 1);
      first_free_group = std::max(first_free_group, event.group + 1);
    }
  }
  for (const auto& [origin, parts] : by_origin) {
    if (parts.ids.size() == 1) continue;
    for (Profile* profile : profiles) AddSum(parts, id, first_free_group, *profile);
    if (std::is_permutation(parts.ids.begin(), parts.ids.end(), value.ids.begin(), value.ids.end()))
      value.ids = {id};
    ++id;
  }
}

}  // namespace pmuagent

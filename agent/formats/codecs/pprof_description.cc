#include "agent/formats/codecs/pprof_description.h"

#include <absl/strings/strip.h>

#include "agent/formats/codecs/pprof_schema.h"

namespace pmuagent::pprof {
namespace {

void RestoreName(const Description& description, Event& event, Profile& profile) {
  const auto column = std::ranges::find(description.columns, event.name, &Column::type);
  if (column == description.columns.end()) return;
  const Event* ours = description.profile.FindEvent(column->id);
  if (ours == nullptr || std::ranges::count(profile.events, ours->name, &Event::name) != 0) return;
  if (profile.preferred_event == event.name) profile.preferred_event = ours->name;
  std::tie(event.name, event.unit, event.scale) = ours->Identity();
}

}  // namespace

void ApplyDescription(Description description, Profile& profile) {
  const std::vector<Column>& columns = description.columns;
  // An event may have the name of the column for Go, which is then the second of that name.
  if (profile.events.size() == columns.size() + 1 &&
      absl::StripSuffix(profile.events.back().name, "#2") == kGoSampleType) {
    std::erase_if(profile.samples,
                  [&](const Sample& sample) { return sample.evsel == columns.size(); });
    profile.events.pop_back();
  }
  const auto describes = [](const Column& column, const Event& event) {
    return column.type == event.name && column.sum == event.books.total;
  };
  if (description.runs != 1 || !std::ranges::equal(columns, profile.events, describes)) {
    profile.hosts = std::move(description.profile.hosts);
    for (Event& event : profile.events) RestoreName(description, event, profile);
    profile.warnings.emplace_back(
        "another tool has changed the samples of a file, so its groups and totals are not used");
    return;
  }
  Profile& ours = description.profile;
  for (Event& event : ours.events) {
    for (size_t index = 0; index < columns.size(); ++index) {
      if (columns[index].id != event.id) continue;
      event.scaled_lost = profile.events[index].scaled_lost;
      if (columns[index].type == profile.preferred_event) ours.preferred_event = event.name;
    }
  }
  for (Sample& sample : profile.samples) sample.evsel = columns[sample.evsel].id;
  ours.modules = std::move(profile.modules);
  ours.locations = std::move(profile.locations);
  ours.stacks = std::move(profile.stacks);
  ours.tasks = std::move(profile.tasks);
  ours.contexts = std::move(profile.contexts);
  ours.samples = std::move(profile.samples);
  profile = std::move(ours);
}

}  // namespace pmuagent::pprof

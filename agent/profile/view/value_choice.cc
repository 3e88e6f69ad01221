#include "agent/profile/view/value_choice.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

namespace pmuagent {
namespace {

ValueChoice WithItsOtherPmus(const Event& chosen, const std::vector<Event>& events) {
  ValueChoice choice;
  for (const Event& event : events) {
    if (event.origin == chosen.origin && event.IsColumn()) choice.Add(event);
  }
  return choice;
}

ValueChoice FirstUsable(const std::vector<Event>& events) {
  auto first = std::find_if(events.begin(), events.end(), [](const Event& event) {
    return event.IsColumn() && event.books.attributed + event.books.lost > 0;
  });
  if (first == events.end())
    first = std::find_if(events.begin(), events.end(), std::mem_fn(&Event::IsColumn));
  return first == events.end() ? ValueChoice{} : WithItsOtherPmus(*first, events);
}

StringView WithoutModifiers(StringView name) { return name.substr(0, name.rfind(':')); }

}  // namespace

absl::StatusOr<ValueChoice> ChooseValue(const std::vector<Event>& events, StringView wanted,
                                        const std::vector<Metric>& metrics) {
  wanted = absl::StripAsciiWhitespace(wanted);
  if (wanted.empty()) return FirstUsable(events);
  std::vector<std::string> usable;
  std::vector<const Event*> near;  // As typed, or without its modifiers.
  std::string cause =
      metrics.empty() ? "it is not one of the events" : "it is not one of the events or metrics";
  for (const Event& event : events) {
    const bool named = absl::EqualsIgnoreCase(event.name, wanted);
    const bool typed = absl::EqualsIgnoreCase(event.requested, wanted);
    if (event.IsColumn()) {
      if (named) return ValueChoice{event.name, {event.id}};
      usable.push_back(event.name);
    }
    if (!named && !typed && !absl::EqualsIgnoreCase(WithoutModifiers(event.name), wanted)) continue;
    if (!event.IsColumn()) {
      cause = event.Counted() ? "it is only counted, and has no stacks" : "it did not count";
    } else if (typed && event.status == EventStatus::kSubstituted) {
      cause = absl::StrCat("it did not count, and ", event.name, " took its place");
    } else {
      near.push_back(&event);
    }
  }
  for (const Metric& metric : metrics) {
    usable.push_back(metric.name);
    if (!absl::EqualsIgnoreCase(metric.name, wanted)) continue;
    ValueChoice choice = FirstUsable(events);
    choice.metric = metric.name;
    return choice;
  }
  if (!near.empty()) {
    if (near.front()->origin == near.back()->origin) return WithItsOtherPmus(*near.front(), events);
    cause = "several events have that name";
  }
  return UsageError("--value cannot be '", wanted, "': ", cause, "; ",
                    usable.empty() ? "leave it out" : "use " + absl::StrJoin(usable, " or "));
}

}  // namespace pmuagent

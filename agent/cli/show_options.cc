#include "agent/cli/show_options.h"

#include "agent/base/log.h"
#include "agent/profile/comparison.h"

namespace pmuagent {

absl::StatusOr<View> ToView(const ShowArguments& arguments) {
  View view{.rows = arguments.rows, .inlined_calls = !arguments.no_inline};
  if (!arguments.sort.empty()) {
    ASSIGN_OR_RETURN(view.sort, ParseSortKeys(arguments.sort));
  }
  return view;
}

void SortByData(const ShowArguments& arguments, View& view) {
  if (arguments.sort.empty()) view.sort = {SortKey::kComm, SortKey::kData, SortKey::kSymbol};
}

bool NeedsSourceLines(const View& view, const std::vector<Output>& outputs) {
  return std::any_of(outputs.begin(), outputs.end(), [&](const Output& output) {
    return output.format == Format::kText ? view.SortsBy(SortKey::kSrcline) : view.inlined_calls;
  });
}

absl::StatusOr<ValueChoice> ChooseValueFor(const std::vector<Output>& outputs,
                                           const std::vector<Event>& events,
                                           const std::vector<Metric>& metrics, StringView wanted) {
  ASSIGN_OR_RETURN(ValueChoice value, ChooseValue(events, wanted, metrics));
  if (!value.metric.empty() && Writes(outputs, Format::kFolded))
    return UsageError("folded stacks add up, and the metric ", value.metric,
                      " does not; give --value an event, or write .html or .svg");
  if (value.ids.empty() && (Writes(outputs, Format::kFolded) || Writes(outputs, Format::kHtml) ||
                            Writes(outputs, Format::kSvg))) {
    return UsageError(
        "these events are only counted and have no stacks to fold; ask for text or JSON");
  }
  return value;
}

absl::Status Show(const ShowArguments& arguments, const std::vector<Output>& outputs, View view,
                  const Profile& profile) {
  std::vector<Event> events = profile.events;
  if (view.base != nullptr) {
    const std::vector<const Event*> shared = SharedColumns(*view.base, profile);
    for (Event& event : events) {
      const auto is_it = [&](const Event* column) { return column->id == event.id; };
      if (std::none_of(shared.begin(), shared.end(), is_it))
        event.status = EventStatus::kNotCounted;
    }
  }
  // What a stored profile prefers goes first.
  std::stable_partition(events.begin(), events.end(),
                        [&](const Event& event) { return event.name == profile.preferred_event; });
  ASSIGN_OR_RETURN(view.value, ChooseValueFor(outputs, events, profile.metrics, arguments.value));
  const bool weighs = std::any_of(outputs.begin(), outputs.end(), [](const Output& output) {
    return output.format != Format::kJson && output.format != Format::kPprof;
  });
  if (arguments.value.empty() && weighs && !view.value.ids.empty()) {
    LogInfo(absl::StrCat("weighing by ", view.value.name, "; --value chooses another event"));
  }
  return WriteOutputs(outputs, profile, view);
}

}  // namespace pmuagent

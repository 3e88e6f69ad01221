#include "agent/cli/show_options.h"

#include <absl/strings/ascii.h>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/profile/analysis/comparison.h"

namespace pmuagent {

absl::StatusOr<View> ToView(const ShowArguments& arguments, bool takes_labels) {
  View view{.rows = arguments.rows,
            .inlined_calls = !arguments.no_inline,
            .as_tree = arguments.tree,
            .callers_of = std::string(absl::StripAsciiWhitespace(arguments.callers.value_or("")))};
  if (arguments.callers && view.callers_of.empty())
    return UsageError("--callers is empty; give it a name from the report's symbol column");
  if (arguments.callers && arguments.tree)
    return UsageError("--callers draws trees of its own; leave out --tree");
  if (!arguments.sort.empty()) {
    ASSIGN_OR_RETURN(view.sort, ParseSortKeys(arguments.sort, takes_labels));
  }
  return view;
}

void SortByData(const ShowArguments& arguments, View& view) {
  if (arguments.sort.empty()) view.sort = {SortKey::kComm, SortKey::kData, SortKey::kSymbol};
}

absl::Status CheckViewIsShown(const View& view, const std::vector<Output>& outputs) {
  if ((view.as_tree || !view.callers_of.empty()) && !Writes(outputs, Format::kText))
    return UsageError(view.as_tree ? "--tree" : "--callers",
                      " is a way to show text; leave out --format and -o, or add -o FILE.txt");
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ParseStepNs(const std::string& typed) {
  if (typed.empty()) return 0;
  const absl::StatusOr<uint64_t> step_ns = ParseDurationNs(typed);
  return step_ns.ok() ? step_ns : UsageError("--timeline: ", step_ns.status().message());
}

bool NeedsSourceLines(const View& view, const std::vector<Output>& outputs) {
  return std::any_of(outputs.begin(), outputs.end(), [&](const Output& output) {
    const bool is_histogram =
        output.format == Format::kText && !view.as_tree && view.callers_of.empty();
    return is_histogram ? view.SortsBy(SortKey::kSrcline) : view.inlined_calls;
  });
}

absl::StatusOr<ValueChoice> ChooseValueFor(const std::vector<Output>& outputs,
                                           const std::vector<Event>& events,
                                           const std::vector<Metric>& metrics, StringView wanted) {
  ASSIGN_OR_RETURN(ValueChoice value, ChooseValue(events, wanted, metrics));
  const bool adds_up = Writes(outputs, Format::kFolded) || Writes(outputs, Format::kSpeedscope) ||
                       Writes(outputs, Format::kFirefox);
  if (!value.metric.empty() && adds_up)
    return UsageError("the values of stacks add up, and the metric ", value.metric,
                      " does not; give --value an event, or write .html or .svg");
  if (value.ids.empty() &&
      (adds_up || Writes(outputs, Format::kHtml) || Writes(outputs, Format::kSvg))) {
    return UsageError(
        "these events are only counted and have no stacks to fold; ask for text or JSON");
  }
  return value;
}

absl::Status Show(const ShowArguments& arguments, const std::vector<Output>& outputs, View& view,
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

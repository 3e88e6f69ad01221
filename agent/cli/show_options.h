// The options that `record` and `report` share: how a profile is shown, and where. Both turn them
// into a View at their start.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/cli/outputs.h"

namespace pmuagent {

struct ShowArguments {
  std::vector<std::string> outputs;
  std::string format = "text";
  std::string value;
  std::string sort;
  uint32_t rows = 30;
  bool merge_threads = false;
  bool no_inline = false;
  bool with_source = false;
  bool with_arguments = false;
  bool tree = false;
  std::optional<std::string> callers;
};

// Its value is chosen later, once the events are known.
absl::StatusOr<View> ToView(const ShowArguments& arguments, bool takes_labels = false);
// For a profile with data addresses, unless the user has chosen other keys.
void SortByData(const ShowArguments& arguments, View& view);

// Fails if no output can show what the view asks for.
absl::Status CheckViewIsShown(const View& view, const std::vector<Output>& outputs);

// The step of --timeline, or 0.
absl::StatusOr<uint64_t> ParseStepNs(const std::string& typed);

// Whether any of the outputs shows source lines or inlined calls.
bool NeedsSourceLines(const View& view, const std::vector<Output>& outputs);

// Fails if an output needs stacks and no event has any.
absl::StatusOr<ValueChoice> ChooseValueFor(const std::vector<Output>& outputs,
                                           const std::vector<Event>& events,
                                           const std::vector<Metric>& metrics, StringView wanted);

// Chooses the view's value, says which if the user did not, and writes the outputs.
absl::Status Show(const ShowArguments& arguments, const std::vector<Output>& outputs, View& view,
                  const Profile& profile);

}  // namespace pmuagent

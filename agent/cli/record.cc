#include <filesystem>

#include "agent/base/log.h"
#include "agent/cli/commands.h"
#include "agent/cli/record_options.h"

namespace pmuagent {

absl::StatusOr<int> RunRecord(const RecordArguments& arguments) {
  ASSIGN_OR_RETURN(View view, ToView(arguments.show));
  if (arguments.options.stacks.data_addresses) SortByData(arguments.show, view);
  ASSIGN_OR_RETURN(const std::vector<Output> outputs,
                   PlanOutputs(arguments.show.outputs, arguments.show.format));
  RETURN_IF_ERROR(CheckViewIsShown(view, outputs));
  const bool saves_by_default = arguments.show.outputs.empty() && isatty(STDOUT_FILENO) != 0;
  std::vector<Output> all_outputs = outputs;
  if (saves_by_default) all_outputs.push_back({Format::kPprof, kDefaultProfile});
  ASSIGN_OR_RETURN(const RunRequest request, ToRunRequest(arguments, view, all_outputs));

  // The agent is root, so a target must not choose what it reads. COMMAND's folder is the user's.
  std::error_code no_folder;
  view.source_folder = std::filesystem::current_path(no_folder);
  if (arguments.show.with_source && request.options.target.command &&
      view.source_folder.size() > 1) {
    view.sources = View::kSourcesInFolder;
  } else if (arguments.show.with_source && Writes(outputs, Format::kHtml)) {
    LogWarning(
        "a recording reads only a COMMAND's sources, below the current folder; for others, write "
        "-o FILE.pb.gz and run `pmuagent report --source`");
  }

  ASSIGN_OR_RETURN(const Recording recording, RecordFor(request, outputs, arguments.show.value));
  const absl::Status shown = Show(arguments.show, outputs, view, recording.profile);
  if (saves_by_default) {
    view.value =
        ChooseValue(recording.profile.events, arguments.show.value).value_or(ValueChoice{});
    const absl::Status saved = SaveDefaultProfile(recording.profile, view);
    if (!saved.ok()) LogWarning(saved.message());
  }
  RETURN_IF_ERROR(shown);
  return recording.status;
}

}  // namespace pmuagent

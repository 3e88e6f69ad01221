#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/cli/commands.h"
#include "agent/cli/record_options.h"
#include "agent/formats/codecs/calls_json.h"
#include "agent/render/text/call_report.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxFunctions = 64;

absl::StatusOr<std::vector<ProbedFunction>> ParseFunctions(const std::vector<std::string>& words) {
  if (words.empty() || words.size() > kMaxFunctions)
    return UsageError("trace takes 1 to ", kMaxFunctions,
                      " functions; name each as BINARY:FUNCTION, such as libc:malloc");
  std::vector<ProbedFunction> functions;
  for (const std::string& word : words) {
    const std::pair<StringView, StringView> parts = absl::StrSplit(word, absl::MaxSplits(':', 1));
    const ProbedFunction& function = functions.emplace_back(
        ProbedFunction{std::string(absl::StripAsciiWhitespace(parts.first)),
                       std::string(absl::StripAsciiWhitespace(parts.second))});
    if (function.binary.empty() || function.name.empty() || function.name.starts_with(':')) {
      return UsageError(
          "'", word,
          "' is not BINARY:FUNCTION; write it like libc:malloc, and put a program to run after --");
    }
  }
  return functions;
}

bool ShowsCalls(const Output& output) {
  return output.format == Format::kText || output.format == Format::kJson;
}

}  // namespace

absl::StatusOr<int> RunTrace(const std::vector<std::string>& functions,
                             const RecordArguments& arguments) {
  if (arguments.options.counters.max_active_groups != 0 || arguments.cpus) {
    return UsageError(
        "a call must be counted from start to end, on whichever CPU; leave out --cpu and "
        "--max-active-groups");
  }
  ASSIGN_OR_RETURN(View view, ToView(arguments.show));
  ASSIGN_OR_RETURN(std::vector<Output> outputs,
                   PlanOutputs(arguments.show.outputs, arguments.show.format));
  // No other format holds the histograms.
  if (std::none_of(outputs.begin(), outputs.end(), ShowsCalls)) {
    ASSIGN_OR_RETURN(const std::vector<Output> on_stdout, PlanOutputs({}, arguments.show.format));
    if (ShowsCalls(on_stdout.front())) {
      outputs.insert(outputs.begin(), on_stdout.front());
    } else {
      LogWarning("folded stacks do not show the calls; replace --format with -o FILE.folded");
    }
  }
  std::vector<Output> of_stacks = outputs;
  std::erase_if(of_stacks, ShowsCalls);
  if (of_stacks.empty() &&
      (arguments.off_cpu || arguments.options.counters.exact ||
       arguments.options.stacks.data_addresses || !arguments.metrics.empty())) {
    return UsageError(
        "--off-cpu, --exact, --data and -M add to a profile, which trace takes only on request; "
        "add -o FILE.pb.gz");
  }
  RETURN_IF_ERROR(CheckViewIsShown(view, of_stacks));
  ASSIGN_OR_RETURN(RunRequest request, ToRunRequest(arguments, view, of_stacks));
  ASSIGN_OR_RETURN(request.options.traced_functions, ParseFunctions(functions));
  // A sample's interrupt would lengthen the call that it hits.
  request.options.counters.takes_stacks = !of_stacks.empty();

  ASSIGN_OR_RETURN(const Recording recording, RecordFor(request, outputs, arguments.show.value));
  absl::Status status = of_stacks.empty()
                            ? absl::OkStatus()
                            : Show(arguments.show, of_stacks, view, recording.profile);
  for (const Output& output : outputs) {
    if (!ShowsCalls(output)) continue;
    status.Update(
        WriteText(output, (output.format == Format::kJson ? FormatCallsJson : FormatCallsText)(
                              recording.functions, recording.profile)));
  }
  RETURN_IF_ERROR(status);
  return recording.status;
}

}  // namespace pmuagent

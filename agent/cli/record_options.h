// Checks the options of a recording or a count, and turns them into a RunRequest.
#pragma once

#include "agent/cli/commands.h"
#include "agent/cli/outputs.h"
#include "agent/collect/session/recording.h"

namespace pmuagent {

absl::StatusOr<RunRequest> ToRunRequest(const RecordArguments& arguments, const View& view,
                                        const std::vector<Output>& outputs);

// That of a process or a thread.
absl::StatusOr<uint32_t> ParseId(StringView flag, StringView text);

// COMMAND's own output then has to go to stderr.
inline bool IsDataOnStdout(const std::vector<Output>& outputs) {
  return outputs.front().path.empty() && outputs.front().format != Format::kText;
}

// It fails early if the events cannot give the `value` that the outputs need.
absl::StatusOr<Recording> RecordFor(const RunRequest& request, const std::vector<Output>& outputs,
                                    const std::string& value);

}  // namespace pmuagent

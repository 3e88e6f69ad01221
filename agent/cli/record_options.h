// Checks the options of a recording and turns them into RecordOptions. `record`, `trace` and
// `daemon` call it before anything starts.
#pragma once

#include <string>

#include "agent/cli/commands.h"
#include "agent/cli/outputs.h"

namespace pmuagent {

absl::StatusOr<RecordOptions> ToRecordOptions(const RecordArguments& arguments, const View& view,
                                              const std::vector<Output>& outputs);

// That of a process or a thread.
absl::StatusOr<uint32_t> ParseId(StringView flag, StringView text);

// For a report's first line.
std::string DescribeTarget(const RecordArguments& arguments, const RecordOptions& options);
std::string DescribeSampling(const Plan& plan, const Sampling& usual);

}  // namespace pmuagent

// All that the user has asked of a recording or a count, checked and in numbers.
#pragma once

#include <optional>
#include <string>

#include "agent/collect/perf/options.h"
#include "agent/collect/session/described_host.h"
#include "agent/collect/session/planned_events.h"
#include "agent/target/elf/naming_options.h"

namespace pmuagent {

struct RunRequest {
  MachineArguments machine;
  EventRequest events;
  RecordOptions options;
  NamingOptions naming;
  std::optional<uint64_t> duration_ns;
  std::string run_as;
  uint32_t repeats = 1;
  bool keeps_arguments = false;
  bool keeps_private_paths = false;
  bool merges_threads = false;
  bool reloads_at_hang_up = false;  // Otherwise SIGHUP ends the run.

  bool has_command() const { return !options.target.command_words.empty(); }
  bool operator==(const RunRequest&) const = default;
};

Subject SubjectOf(const RunRequest& request);
std::string DescribeSampling(const Plan& plan, const Sampling& usual);

}  // namespace pmuagent

// Defines uprobes as events of tracefs. Only such an event can be inherited by a process's
// children, and run one BPF program once for each hit however many processes it is opened on.
#pragma once

#include <string>
#include <vector>

#include "agent/target/process/target_file.h"
#include "agent/target/symbols/probe_sites.h"

namespace pmuagent {

class UprobeEvents {
 public:
  UprobeEvents() = default;
  UprobeEvents(const UprobeEvents&) = delete;
  UprobeEvents& operator=(const UprobeEvents&) = delete;
  // The events must have been closed.
  ~UprobeEvents();

  // Returns the tracepoint id of a new event that has all these sites. It puts in no breakpoint.
  absl::StatusOr<uint64_t> Define(const TargetFile& file, const std::vector<ProbeSite>& sites);

 private:
  absl::Status Open();
  void RemoveThoseOfKilledAgents() const;
  bool Write(const std::string& line) const;

  Fd tracefs_;
  Fd definitions_;
  std::string group_;
  std::vector<std::string> names_;
};

}  // namespace pmuagent

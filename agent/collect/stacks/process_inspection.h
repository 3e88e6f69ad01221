// Finds out what a running process is and which of its frames would get names, for `doctor -p`.
// It takes no sample.
#pragma once

#include "agent/target/process/proc_fs.h"
#include "agent/target/runtimes/perf_map/switches.h"
#include "agent/target/sandbox/sandbox.h"

namespace pmuagent {

// Its texts are safe to print.
struct InspectedProcess {
  uint32_t pid = 0;
  std::string name;
  // Each is a name with a version, such as `Java 17`, or else says why we cannot read the runtime.
  std::vector<absl::StatusOr<std::string>> runtimes;
  bool has_interpreter = false;
  const PerfMapSwitch* perf_map_switch = nullptr;
  bool has_perf_map = false;
  bool has_generated_code = false;
  size_t file_count = 0;
  std::vector<std::string> files_without_symbols;
};

absl::StatusOr<InspectedProcess> InspectProcess(const ProcFs& proc, Sandbox& sandbox, uint32_t pid);

}  // namespace pmuagent

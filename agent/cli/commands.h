#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/collect/options.h"
#include "agent/events/machine.h"

// Each command's arguments, as typed, and the function that runs it and gives the exit status.
namespace pmuagent {

struct RecordArguments {
  std::vector<std::string> events;
  std::optional<std::string> duration;
  std::optional<std::string> frequency;
  std::optional<std::string> period;
  std::vector<std::string> pids;
  std::vector<std::string> tids;
  std::optional<std::string> comm;
  std::optional<std::string> cgroup;
  std::optional<std::string> cpus;
  bool all_processes = false;
  std::vector<std::string> command;
  std::string run_as;

  std::vector<std::string> outputs;
  std::string format = "text";
  std::string value;
  std::string sort = "comm,dso,symbol";
  uint32_t rows = 30;
  bool merge_threads = false;
  bool no_inline = false;

  std::string sysfs = kHostSysfs;
  std::optional<std::string> rotate;
  RecordOptions options;  // Those that need no parsing.
};

struct PlanArguments {
  std::vector<std::string> events;
  std::string sysfs = kHostSysfs;
  bool json = false;
  bool strict = false;
};

struct ListArguments {
  std::string pattern;
  std::string sysfs = kHostSysfs;
  bool json = false;
};

absl::StatusOr<int> RunRecord(const RecordArguments& arguments);
absl::StatusOr<int> RunPlan(const PlanArguments& arguments);
absl::StatusOr<int> RunList(const ListArguments& arguments);
absl::StatusOr<int> RunDoctor(bool json);

// Parses the command line and runs the command.
absl::StatusOr<int> RunCommandLine(std::vector<std::string> words);

}  // namespace pmuagent

// Each command's arguments, as they were typed, and the function that runs the command and gives
// its exit status. command_line.cc fills them in and calls one, on the main thread.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/cli/show_options.h"
#include "agent/collect/perf/options.h"
#include "agent/collect/session/described_host.h"
#include "agent/fleet/settings.h"
#include "agent/plan/events/machine.h"
#include "agent/render/source/annotation.h"

namespace pmuagent {

struct RecordArguments {
  std::vector<std::string> events;
  std::vector<std::string> typed_filters;
  std::map<size_t, std::string> filters;  // By the index of the -e that each follows.
  std::vector<std::string> metrics;
  std::optional<std::string> duration;
  std::optional<std::string> frequency;
  std::optional<std::string> period;
  std::vector<std::string> pids;
  std::vector<std::string> tids;
  std::optional<std::string> comm;
  std::optional<std::string> cgroup;
  std::optional<std::string> cpus;
  bool with_children = false;
  bool all_processes = false;
  bool no_inherit = false;
  bool off_cpu = false;
  bool allocations = false;
  std::string timeline;
  std::vector<std::string> command;
  std::string run_as;
  uint32_t repeats = 1;

  ShowArguments show;

  MachineArguments machine;
  std::optional<std::string> rotate;
  NamingOptions naming;
  RecordOptions options;  // Those that need no parsing.
};

struct DaemonArguments {
  RecordArguments record;
  std::optional<std::string> interval;
  std::optional<std::string> spool_size;
  std::optional<std::string> spool_age;
  std::optional<std::string> pack_after;
  std::optional<std::string> max_overhead;
  std::vector<std::string> labels;
  std::vector<std::string> labels_of_file;
  bool allow_pid_namespace = false;
  bool source_lines = false;
  bool check_config = false;
  std::optional<std::string> debuginfod_size;
  FleetSettings settings;  // Those that need no parsing.
};
using ReadDaemonArguments = std::function<absl::StatusOr<DaemonArguments>()>;

struct TimeArguments {
  std::optional<std::string> since;
  std::optional<std::string> until;
};

struct ReportArguments {
  std::vector<std::string> paths;
  std::vector<std::string> base;
  TimeArguments times;
  TimeArguments base_times;
  ServerSettings pyroscope;
  std::string query;
  std::optional<std::string> base_query;
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::string timeline;
  std::string per;
  std::optional<std::string> fail_above;
  bool strict = false;
  std::string comm;
  std::string cgroup;
  std::string focus;
  std::vector<std::string> metrics;
  bool header = false;
  AnnotationOptions annotation;
  ShowArguments show;
};

struct StatArguments {
  RecordArguments record;
  std::optional<std::string> interval;
};

struct TopArguments {
  RecordArguments record;
  std::string interval = "1s";
};

struct PlanArguments {
  std::vector<std::string> events;
  std::vector<std::string> metrics;
  MachineArguments machine;
  bool json = false;
  bool strict = false;
};

struct ListArguments {
  std::string pattern;
  MachineArguments machine;
  bool json = false;
};

absl::StatusOr<int> RunRecord(const RecordArguments& arguments);
absl::StatusOr<int> RunTrace(const std::vector<std::string>& functions,
                             const RecordArguments& arguments);
absl::StatusOr<int> RunDaemon(const DaemonArguments& arguments,
                              const ReadDaemonArguments& read_again);
absl::StatusOr<int> RunStat(const StatArguments& arguments);
absl::StatusOr<int> RunTop(const TopArguments& arguments);
absl::StatusOr<int> RunReport(const ReportArguments& arguments);
absl::StatusOr<int> RunPlan(const PlanArguments& arguments);
absl::StatusOr<int> RunList(const ListArguments& arguments);
absl::StatusOr<int> RunDoctor(const std::optional<std::string>& pid, bool json);
// Without names it runs every check.
absl::StatusOr<int> RunSelftest(const std::vector<std::string>& names, bool json);

// Parses the command line and runs the command.
absl::StatusOr<int> RunCommandLine(std::vector<std::string> words);

}  // namespace pmuagent

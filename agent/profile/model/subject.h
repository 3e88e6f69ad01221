// What a profile is of.
#pragma once

#include <string>

namespace pmuagent {

struct Subject {
  enum Kind {
    kOther,        // The host, processes, or a file that does not say. It has only a description.
    kRuns,         // Whole runs of a command.
    kPartOfRuns,   // Those, cut short.
    kTargetOfTool  // What another profiler's command was aimed at.
  };

  void KeepCommandLine(const std::string& line) { command_line = line == program ? "" : line; }
  bool operator==(const Subject&) const = default;

  Kind kind = kOther;
  std::string program;       // As a shell would take it. Empty for several commands.
  std::string command_line;  // Empty unless it was asked for and says more than `program`.
  std::string description;   // For a command, what narrows it: `on CPUs 1`.
};

}  // namespace pmuagent

#pragma once

#include <array>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

namespace pmuagent::live {

using nlohmann::json;
using testing::HasSubstr;

struct Result {
  int status = 0;
  std::string out;
  std::string err;
};

// Runs a script in an empty folder, with `pmuagent` and `workload` on its PATH and the folder of
// the workloads in $SOURCES. `once_busy PID [TICKS]` waits until a process has run its own code for
// 30 ms, or for so many hundredths of a second.
//
// The script has a pid namespace of its own, so it sees no process but its own, and none of them
// outlives it. In a guest it may begin with the line `# host`, to stay in the initial namespace. An
// agent that falls back from BPF fails the test, unless the script begins with `# no BPF`.
Result Shell(const std::string& script);

// For each line of the standard error that starts with `word`, the one or two numbers after it.
std::vector<std::array<double, 2>> NumbersAfter(const std::string& word, const Result& result);

inline bool InGuest() { return std::getenv("PMUAGENT_GUEST") != nullptr; }

// 612 for Linux 6.12.
int LinuxVersion();

// The JSON profile that a script prints. Its books must balance.
class Recording {
 public:
  using Filter = std::function<bool(const json& stack, const std::string& folded)>;

  explicit Recording(const std::string& script);
  static Recording Of(json profile);

  const json& operator[](const char* key) const { return profile_.at(key); }
  const json& Event(const std::string& name) const;
  double Book(const std::string& event, const char* entry) const { return Event(event).at(entry); }
  double Sum(const std::string& event, const Filter& filter) const;
  // Of the whole stacks whose folded form, with a `;` at the end, holds `part`.
  double WholeWith(const std::string& event, const std::string& part) const;
  double ShareWith(const std::string& event, const std::string& part) const;
  // The number that the workload printed.
  double Truth() const;

  Result result;

 private:
  Recording(Result of_script, json profile);
  void CheckBooks() const;

  json profile_;
};

// By name, from the JSON of `pmuagent selftest`, whose exit status must agree with them.
std::map<std::string, std::string> StatusesOfChecks(const Result& result);

// `pmuagent --format json ARGUMENTS`
inline Recording Record(const std::string& arguments) {
  return Recording("pmuagent --format json " + arguments);
}

}  // namespace pmuagent::live

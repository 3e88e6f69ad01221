// Where the symbolizer gets the names of code and variables in files.
#pragma once

#include "agent/target/process/target_file.h"
#include "agent/target/symbols/code_name.h"

namespace pmuagent {

struct NamedOffset {
  CodeName name;
  uint64_t offset_in_function = 0;  // Only for code with no name, and 0 if it is not known.

  auto Members() { return std::tie(name, offset_in_function); }
};

class Namer {
 public:
  virtual ~Namer() = default;

  // Gives one for each offset. The status is kUnavailable if the file has stalled.
  virtual absl::StatusOr<std::vector<NamedOffset>> Name(const TargetFile& file,
                                                        const std::vector<uint64_t>& offsets) = 0;
  // Gives one for each address, which is empty if no variable is known there.
  virtual std::vector<std::string> NameVariables(const TargetFile& file,
                                                 const std::vector<uint64_t>& addresses) = 0;
  virtual void EndWindow() {}
};

}  // namespace pmuagent

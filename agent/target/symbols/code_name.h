// The result of naming an address. The sandbox and the runtimes make these, and the symbolizer puts
// them into a profile.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace pmuagent {

struct NamedCall {
  std::string function;  // Empty if it is not known.
  std::string file;
  uint32_t line = 0;
  uint32_t start_line = 0;
  bool is_known_by_file = false;  // As a script's functions are.

  auto Members() { return std::tie(function, file, line, start_line, is_known_by_file); }
};

// What is known of one address: the function that holds it, and then those inlined there, outermost
// first. Each has the line that it is at. Empty if nothing is known.
using CodeName = std::vector<NamedCall>;

}  // namespace pmuagent

// The code of a profile, from its files down to its stacks. These are facts, and names.h makes the
// text that is shown for them.
#pragma once

#include <string>
#include <vector>

#include "agent/base/interner.h"
#include "agent/base/packed_list.h"
#include "pmuagent/cut_reasons.h"

namespace pmuagent {

inline constexpr char kKernelModule[] = "[kernel]";

struct Module {
  std::string path;
  std::string build_id;
  std::string runtime;  // As OpenTelemetry calls it, such as `jvm`. Empty for native code.
  bool is_interpreted = false;
  bool is_kernel_image = false;  // As against a module of the kernel. This is not stored.
  uint64_t inode = 0;  // It tells builds apart that have no build id. This is not stored either.

  PMUAGENT_KEY(Module, path, build_id)
};

struct Call {
  std::string function;  // The bare name. Empty if it is not known.
  std::string file;
  uint32_t line = 0;
  uint32_t start_line = 0;  // Where the function is declared; 0 if it is not known.
  // In a script a name means little without its file. These say how much it takes to tell the
  // function from the profile's others: so many of the path's last parts, and perhaps the line.
  uint16_t telling_parts = 0;
  bool needs_start_line = false;

  bool is_known_by_file() const { return telling_parts != 0; }

  PMUAGENT_KEY(Call, function, file, line, start_line, telling_parts, needs_start_line)
};

struct Location {
  uint32_t module = 0;
  uint64_t address = 0;             // An offset, if the module is a file; 0 if it may not be shown.
  uint64_t offset_in_function = 0;  // Only for code with no name, and 0 if it is not known.
  bool in_kernel = false;
  std::vector<Call> calls;  // The function, and then those inlined into it. Never empty.

  PMUAGENT_KEY(Location, module, address, offset_in_function, in_kernel, calls)
};

struct Stack {
  PackedList locations;  // From the root to the leaf.
  pa_cut_reason cut = PA_CUT_UNKNOWN;

  // Whether it reaches its thread's first frame.
  bool complete() const { return cut == PA_WHOLE; }

  PMUAGENT_KEY(Stack, locations, cut)
};

}  // namespace pmuagent

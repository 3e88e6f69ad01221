// How much work goes into naming code. The command line sets it, and the symbolizer follows it.
#pragma once

namespace pmuagent {

struct NamingOptions {
  bool source_lines = false;  // And inlined calls. Reading DWARF is slow.
  bool debuginfod = false;

  bool operator==(const NamingOptions&) const = default;
};

}  // namespace pmuagent

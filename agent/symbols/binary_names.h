#pragma once

#include <cstdint>
#include <vector>

#include "agent/elf/binary.h"
#include "agent/symbols/code_name.h"

namespace pmuagent {

struct NamingOptions {
  bool source_lines = false;  // And inlined calls. Reading DWARF is slow.
  bool debuginfod = false;
};

// Names the code at some offsets of a binary. Its tables are read for this call and then dropped.
std::vector<CodeName> NameOffsets(const Binary& binary, const std::vector<uint64_t>& offsets,
                                  const NamingOptions& options);

// The first address of the named function that holds an address, and the one after its last.
std::optional<std::pair<uint64_t, uint64_t>> FunctionAround(const Binary& binary, uint64_t address,
                                                            const NamingOptions& options);

}  // namespace pmuagent

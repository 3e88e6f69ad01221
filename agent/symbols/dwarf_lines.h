#pragma once

#include <cstdint>
#include <vector>

#include "agent/elf/elf_file.h"
#include "agent/symbols/code_name.h"

namespace pmuagent {

// The source lines and inlined calls at each of some sorted addresses. `shared` is the dwz file, if
// any. DWARF that is damaged, or too much for the limits, gives empty names.
std::vector<CodeName> ReadDwarfLines(const ElfFile& elf, const ElfFile* shared,
                                     const std::vector<uint64_t>& addresses);

}  // namespace pmuagent

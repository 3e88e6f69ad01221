// Reads DWARF with libdw. BinaryNamer calls it.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/elf/elf_file.h"
#include "agent/symbols/code_name.h"

namespace pmuagent {

// The source lines and inlined calls at each of some sorted addresses. `shared` is the dwz file, if
// any. libdw trusts its input, opens any file that the DWARF names, and nothing here is freed. So
// call this only in a confined process that ends afterwards.
std::vector<CodeName> ReadDwarfLines(const ElfFile& elf, const ElfFile* shared,
                                     const std::vector<uint64_t>& addresses);

}  // namespace pmuagent

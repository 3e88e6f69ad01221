// Reads DWARF with libdw.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/target/elf/binary.h"
#include "agent/target/symbols/code_name.h"

namespace pmuagent {

// The source lines and inlined calls at each of some sorted addresses. `elf` is the binary or its
// debug file, and `shared` the dwz file, if any. libdw trusts its input, and opens any file that
// the DWARF names. So call this only in a confined process that ends afterwards.
std::vector<CodeName> ReadDwarfLines(const Binary& binary, const ElfFile& elf,
                                     const ElfFile* shared, const std::vector<uint64_t>& addresses);

}  // namespace pmuagent

// Finds the dynamic symbols of a file that has no section headers, as the loader does.
#pragma once

#include "agent/target/elf/elf_file.h"

namespace pmuagent {

// The sections that the headers would list: the null one, .dynsym and .dynstr. Or else none.
std::vector<Section> SectionsOfDynamicSegment(const ElfFile& elf);

}  // namespace pmuagent

// Finds the separate file that has a binary's symbols and DWARF. While recording, it runs in the
// sandbox.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "agent/base/status.h"
#include "agent/target/elf/binary.h"
#include "agent/target/elf/elf_file.h"

// Each of these gives null unless it finds a file that provably belongs to the binary.
namespace pmuagent {

// By build id and then by .gnu_debuglink, in the process's root and then in ours.
std::unique_ptr<ElfFile> FindDebugFile(const Binary& binary);

// The file in which dwz keeps what several debug files share.
std::unique_ptr<ElfFile> FindSharedDebugFile(const Binary& binary, const ElfFile& debug_file);

// BINARY.dwp. Each of its units has an id, which the caller checks.
std::unique_ptr<ElfFile> FindDwarfPackage(const Binary& binary);

// The .dwo file of one unit: in the folder in which it was built, or beside the binary.
std::unique_ptr<ElfFile> FindSplitDwarfFile(const Binary& binary, const std::string& built_in,
                                            const std::string& name,
                                            const std::function<bool(const ElfFile&)>& belongs);

// The compressed symbol table in .gnu_debugdata.
std::unique_ptr<ElfFile> OpenMiniDebugInfo(const ElfFile& elf);

// Asks the servers in $DEBUGINFOD_URLS.
std::unique_ptr<ElfFile> FindDebugFileOnServers(const Binary& binary);

}  // namespace pmuagent

// Finds code that a process has copied from a file to other memory at the same address, as is done
// to get huge pages. Only the unwinder's thread uses it.
#pragma once

#include "agent/target/process/file_table.h"

namespace pmuagent {

// If `mapped` may be such a copy and has not been looked at, this changes each of the process's
// mappings that is one into a mapping of the file. The bytes must be the file's.
void RecognizeCopiedCode(const ProcFs& proc, TargetReader& reader, FileTable& files,
                         Process& process, const MappedFile& mapped);

}  // namespace pmuagent

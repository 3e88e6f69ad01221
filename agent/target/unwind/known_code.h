// Makes unwind rules for code that has no CFI but whose shape is known.
#pragma once

#include <cstdint>

#include "agent/target/elf/elf_file.h"
#include "agent/target/unwind/cfi_program.h"

namespace pmuagent {

// The rule at a function's first instruction.
pa_rule EntryRule();

// The stubs in `range`: lld, mold and all arm64 linkers give them no CFI.
void EmitPltRules(const ElfFile& elf, AddressRange range, const RuleSink& sink);

// The program's entry point, which old versions of glibc leave without CFI.
void EmitEntryPointRule(const ElfFile& elf, AddressRange range, const RuleSink& sink);

// The signal trampolines in `code`, which lies at `address`: musl's and arm64's have no CFI.
void EmitSignalTrampolineRules(StringView code, uint64_t address, const RuleSink& sink);

// The place in `code` to which a fiber of Boost.Context would return. PHP's fibers are such.
void EmitFiberStartRules(StringView code, uint64_t address, const RuleSink& sink);

// glibc ends the CFI of clone just before its system call, since it is wrong for the child. For the
// parent it still holds for this many bytes of `code`, which follows the end of some CFI.
size_t BytesStillCoveredAfterCfi(StringView code);

}  // namespace pmuagent

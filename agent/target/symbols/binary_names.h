// Names the code at offsets of one binary, from its symbols, PLT, Go table and DWARF. The
// symbolizer runs this in the sandbox, and `report` on local files.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "agent/target/elf/binary.h"
#include "agent/target/elf/go_table.h"
#include "agent/target/elf/naming_options.h"
#include "agent/target/symbols/code_name.h"
#include "agent/target/symbols/symbol_table.h"

namespace pmuagent {

class BinaryNamer {
 public:
  // The binary must be ELF, and outlive the namer.
  BinaryNamer(const Binary& binary, const NamingOptions& options);

  // These give a name for each offset. The second has the conditions of ReadDwarfLines.
  std::vector<CodeName> NameBySymbols(const std::vector<uint64_t>& offsets);
  std::vector<CodeName> NameByDwarf(const std::vector<uint64_t>& offsets) const;
  // These are addresses, not offsets, since a variable need not be in the file. A name may be
  // empty.
  std::vector<std::string> NameVariables(const std::vector<uint64_t>& addresses) const;
  bool has_dwarf() const { return DwarfFile() != nullptr; }

  // The first address of the named function that holds an address, and the one after its last.
  std::optional<std::pair<uint64_t, uint64_t>> FunctionAround(uint64_t address);

  size_t memory_bytes() const;

 private:
  const ElfFile* DwarfFile() const;
  std::vector<const ElfFile*> FilesWithSymbols() const;
  const SymbolTable& Symbols();

  const Binary& binary_;
  std::unique_ptr<ElfFile> debug_file_;
  std::unique_ptr<ElfFile> shared_debug_file_;
  std::optional<GoTable> go_;
  std::optional<SymbolTable> symbols_;
};

// DWARF has the lines and the inlined calls, and the symbols the better name for the function.
CodeName CombineNames(CodeName by_symbols, CodeName by_dwarf);

}  // namespace pmuagent

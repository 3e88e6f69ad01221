// Reads the entries of an ELF symbol table. It runs in the sandbox.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "agent/target/elf/elf_file.h"

namespace pmuagent {

// One of a file's symbol tables. Names stay on disk until they are asked for.
class SymbolReader {
 public:
  // `type` is SHT_SYMTAB or SHT_DYNSYM. The file must outlive the reader.
  static std::optional<SymbolReader> Open(const ElfFile& elf, uint32_t type);

  const ElfFile& elf() const { return *elf_; }
  size_t size() const { return table_->header.sh_size / entry_bytes(); }
  void ForEach(const std::function<void(const Elf64_Sym&)>& visit) const;
  std::optional<Elf64_Sym> At(uint64_t index) const;
  std::string NameAt(uint32_t offset) const;

  std::string ReadNames() const { return elf_->ReadSection(names_); }

  // The symbol that this file defines under a name.
  std::optional<Elf64_Sym> Find(StringView name) const;

 private:
  SymbolReader(const ElfFile& elf, const Section& table, const Section& names)
      : elf_(&elf), table_(&table), names_(&names) {}
  size_t entry_bytes() const { return elf_->is_64_bit() ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym); }
  Elf64_Sym Decode(StringView entry) const;

  const ElfFile* elf_;
  const Section* table_;
  const Section* names_;
};

// In what ReadNames has given, and without its version.
StringView SymbolNameIn(StringView names, const Elf64_Sym& symbol);

// Those that the file defines, in both of its tables.
void ForEachDefinedSymbol(const ElfFile& elf,
                          const std::function<void(StringView name, const Elf64_Sym&)>& visit);

}  // namespace pmuagent

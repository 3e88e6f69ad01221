// Finds the function that holds an address. BinaryNamer keeps one for each binary.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "agent/target/elf/elf_file.h"
#include "agent/target/elf/symbol_reader.h"

namespace pmuagent {

// The functions in the symbol tables of a binary and of its debug files, which must outlive this.
class SymbolTable {
 public:
  // With kVariables, "function" below means a variable instead.
  enum Kind { kFunctions, kVariables };
  explicit SymbolTable(const std::vector<const ElfFile*>& files, Kind kind = kFunctions);

  // The demangled name of the function that holds each address; empty if no symbol provably does.
  // Neighbours in one function share the work.
  std::vector<std::string> Find(const std::vector<uint64_t>& addresses) const;
  // The first address of such a function, and the one after its last.
  std::optional<std::pair<uint64_t, uint64_t>> ExtentAround(uint64_t address) const;

  size_t memory_bytes() const { return entries_.capacity() * sizeof(Entry); }

 private:
  struct Entry {
    uint64_t start;
    uint32_t name;
    uint32_t size : 28;
    uint32_t reader : 2;  // Each of the two files may have two tables.
    bool is_local : 1;
    bool size_is_implied : 1;
  };

  void AddEntry(const Elf64_Sym& symbol, uint64_t size);

  void Add(const SymbolReader& reader, bool lists_every_function);
  void AddVariables(const SymbolReader& reader);
  std::vector<Entry>::const_iterator Holder(uint64_t address) const;
  using Aliases = absl::InlinedVector<const Entry*, 4>;
  Aliases AliasesAround(uint64_t address) const;
  std::string BestOf(const Aliases& aliases) const;

  std::vector<SymbolReader> readers_;
  std::vector<Entry> entries_;  // By start.
};

}  // namespace pmuagent

// Names the stubs through which a binary calls shared libraries.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/target/elf/elf_file.h"

namespace pmuagent {

// Tells which function a PLT stub leads to, from the GOT slot that it jumps through.
class PltNames {
 public:
  explicit PltNames(const ElfFile& elf) : elf_(elf) {}

  // The function's mangled name; empty if the address is in no stub that has one.
  std::string TargetOf(uint64_t address);

 private:
  // 0 if the section has no relocation for the slot.
  uint32_t SymbolOf(uint64_t slot, const std::string& section);

  const ElfFile& elf_;
  std::map<std::string, std::vector<std::pair<uint64_t, uint32_t>>>
      relocations_;  // Sorted by slot.
};

}  // namespace pmuagent

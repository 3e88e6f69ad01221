#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "agent/elf/elf_file.h"

namespace pmuagent {

// Tells which function a PLT stub leads to, from the GOT slot that it jumps through.
class PltNames {
 public:
  explicit PltNames(const ElfFile& elf) : elf_(elf) {}

  // The function's mangled name; empty if the address is in no stub that has one.
  std::string TargetOf(uint64_t address);

 private:
  void ReadRelocations();

  const ElfFile& elf_;
  std::optional<std::map<uint64_t, uint32_t>> symbols_by_slot_;
};

}  // namespace pmuagent

// Disassembles a function with Capstone.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/target/elf/elf_file.h"

namespace pmuagent {

struct Instruction {
  uint64_t address = 0;
  uint64_t size = 0;
  std::string text;
  uint64_t call_target = 0;  // 0 unless it is a direct call.
};

// x86-64 or arm64, whatever this machine is. None for other code.
std::vector<Instruction> Disassemble(const ElfFile& elf, uint64_t start, uint64_t end);

}  // namespace pmuagent

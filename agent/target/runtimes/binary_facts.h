// Finds in an interpreter's binary what its BPF half needs, also if the binary is stripped. It runs
// in the sandbox. Addresses are those of the file, unless a comment says that they are from the
// base, which bpf/runtimes/interface.h explains.
#pragma once

#include <array>
#include <functional>

#include "agent/target/elf/symbol_reader.h"
#include "agent/target/unwind/cfi_table.h"
#include "agent/target/unwind/x86_instruction.h"
#include "pmuagent/interpreted_stack.h"
#include "pmuagent/thread_locals.h"

namespace pmuagent {

// Null if the file has no code.
const Elf64_Phdr* FindCodeSegment(const ElfFile& elf);

class BinaryFacts {
 public:
  // The file must outlive this.
  explicit BinaryFacts(const ElfFile& elf);

  bool is_x86_64() const { return elf_.header().e_machine == EM_X86_64 && elf_.is_64_bit(); }
  uint64_t FromBase(uint64_t address) const { return address - base_; }
  pa_code_range AllCode() const { return code_; }

  // All zeroes if the file does not export it.
  Elf64_Sym Exported(StringView name) const;

  // Visits the x86-64 instructions of the function around an address, each with where it ends.
  void ForEachInstruction(
      uint64_t address,
      const std::function<void(const X86Instruction&, uint64_t end)>& visit) const;
  // What that function calls or jumps to directly, outside itself.
  std::vector<uint64_t> CalleesOf(uint64_t address) const;
  // That function, and the cold part to which it branches.
  void FindParts(uint64_t address, pa_code_range (&parts)[2]) const;

  pa_thread_locals FindThreadLocals() const;

 private:
  AddressRange FunctionAround(uint64_t address) const;

  const ElfFile& elf_;
  const std::optional<SymbolReader> exported_;
  mutable std::optional<CfiTable> cfi_;
  uint64_t base_ = 0;
  pa_code_range code_{};
};

// The row of a generated table that has this version, or null.
template <typename Row, size_t kCount>
const Row* FindVersion(const Row (&table)[kCount], uint32_t version) {
  const Row* row = std::ranges::find(table, version, &Row::version);
  return row != std::end(table) ? row : nullptr;
}

}  // namespace pmuagent

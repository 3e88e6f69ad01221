#include "agent/target/runtimes/binary_facts.h"

#include <algorithm>
#include <set>

#include "agent/base/byte_reader.h"

namespace pmuagent {

const Elf64_Phdr* FindCodeSegment(const ElfFile& elf) {
  const auto code = std::ranges::find_if(elf.segments(), [](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0;
  });
  return code != elf.segments().end() ? &*code : nullptr;
}

BinaryFacts::BinaryFacts(const ElfFile& elf)
    : elf_(elf), exported_(SymbolReader::Open(elf, SHT_DYNSYM)) {
  if (const Elf64_Phdr* code = FindCodeSegment(elf)) {
    base_ = code->p_vaddr - code->p_offset;
    code_ = {static_cast<uint32_t>(code->p_offset), static_cast<uint32_t>(code->p_filesz)};
  }
}

Elf64_Sym BinaryFacts::Exported(StringView name) const {
  return exported_ ? exported_->Find(name).value_or(Elf64_Sym{}) : Elf64_Sym{};
}

AddressRange BinaryFacts::FunctionAround(uint64_t address) const {
  if (!cfi_) cfi_ = CfiTable::OfEhFrame(elf_);
  return cfi_ ? cfi_->RangeAt(address).value_or(AddressRange{}) : AddressRange{};
}

void BinaryFacts::ForEachInstruction(
    uint64_t address, const std::function<void(const X86Instruction&, uint64_t end)>& visit) const {
  constexpr uint64_t kLongestFunction = 512 << 10;
  const auto [start, end] = FunctionAround(address);
  const std::string code =
      is_x86_64() ? elf_.ReadAtAddress(start, std::min(end - start, kLongestFunction)) : "";
  for (size_t at = 0; at < code.size();) {
    const X86Instruction instruction = DecodeX86(StringView(code).substr(at));
    at += std::max<size_t>(instruction.length, 1);
    visit(instruction, start + at);
  }
}

std::vector<uint64_t> BinaryFacts::CalleesOf(uint64_t address) const {
  const AddressRange own = FunctionAround(address);
  std::set<uint64_t> callees;
  ForEachInstruction(address, [&](const X86Instruction& instruction, uint64_t end) {
    const uint64_t target = end + instruction.target;
    if (instruction.has_target && instruction.flow != X86Instruction::kBranch &&
        (target < own.start || target >= own.end))
      callees.insert(target);
  });
  return {callees.begin(), callees.end()};
}

void BinaryFacts::FindParts(uint64_t address, pa_code_range (&parts)[2]) const {
  const auto from_base = [&](const AddressRange& range) {
    return pa_code_range{static_cast<uint32_t>(FromBase(range.start)),
                         static_cast<uint32_t>(range.end - range.start)};
  };
  const AddressRange own = FunctionAround(address);
  parts[0] = from_base(own);
  ForEachInstruction(address, [&](const X86Instruction& instruction, uint64_t end) {
    const uint64_t target = end + instruction.target;
    if (instruction.flow == X86Instruction::kBranch && parts[1].bytes == 0 &&
        (target < own.start || target >= own.end))
      parts[1] = from_base(FunctionAround(target));
  });
}

// A library's own code finds the variables through a slot that the loader fills. Any such slot will
// do, if it is about this file.
pa_thread_locals BinaryFacts::FindThreadLocals() const {
  const Elf64_Phdr* block = elf_.FindSegment(PT_TLS);
  if (block == nullptr || !is_x86_64()) return {};
  // Only glibc has versions of symbols, and its vector has two words for each module.
  pa_thread_locals locals{
      .vector_entry_bytes = static_cast<uint16_t>(elf_.FindSection(".gnu.version_r") ? 16 : 8),
      .bytes = static_cast<uint32_t>(block->p_memsz)};
  if (elf_.header().e_type == ET_EXEC || elf_.is_dynamic_program()) {
    const uint64_t alignment = std::max<uint64_t>(block->p_align, 1);
    locals.kind = PA_LOCALS_AT_OFFSET;
    locals.offset = -static_cast<int32_t>((block->p_memsz + alignment - 1) / alignment * alignment);
    return locals;
  }
  const std::string relocations = elf_.ReadSection(elf_.FindSection(".rela.dyn")) +
                                  elf_.ReadSection(elf_.FindSection(".rela.plt"));
  for (ByteReader reader(relocations); !reader.done();) {
    const auto relocation = reader.Read<Elf64_Rela>();
    const uint32_t type = ELF64_R_TYPE(relocation.r_info);
    if (type != R_X86_64_DTPMOD64 && type != R_X86_64_TPOFF64 && type != R_X86_64_TLSDESC) continue;
    const uint64_t index = ELF64_R_SYM(relocation.r_info);
    const Elf64_Sym symbol = exported_ ? exported_->At(index).value_or(Elf64_Sym{}) : Elf64_Sym{};
    if (index != 0 && symbol.st_shndx == SHN_UNDEF) continue;
    locals.kind = type == R_X86_64_DTPMOD64 ? PA_LOCALS_BY_MODULE : PA_LOCALS_AT_LOADED_OFFSET;
    // A descriptor has the offset in its second word.
    locals.slot = FromBase(relocation.r_offset) + (type == R_X86_64_TLSDESC ? 8 : 0);
    locals.offset = -static_cast<int32_t>(symbol.st_value + relocation.r_addend);
    return locals;
  }
  return {};
}

}  // namespace pmuagent

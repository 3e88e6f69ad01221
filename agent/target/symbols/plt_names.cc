#include "agent/target/symbols/plt_names.h"

#include <algorithm>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/target/elf/symbol_reader.h"

namespace pmuagent {
namespace {

// jmp *slot(%rip)
std::optional<uint64_t> SlotOfX86Stub(StringView code, uint64_t address) {
  for (const size_t position : {0, 1, 4, 5, 6, 10}) {  // After endbr64, bnd or mold's mov.
    ByteReader reader(code, position);
    if (reader.Bytes(2) != "\xff\x25") continue;
    const auto distance = reader.Read<int32_t>();
    return address + reader.position() + distance;
  }
  return std::nullopt;
}

// adrp x16, page; ldr x17, [x16, #offset]
std::optional<uint64_t> SlotOfArmStub(StringView code, uint64_t address) {
  ByteReader reader(code);
  const auto adrp = reader.Read<uint32_t>();
  const auto load = reader.Read<uint32_t>();
  if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211) return std::nullopt;
  const uint32_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
  const int64_t distance = int64_t{static_cast<int32_t>(pages << 11) >> 11} * 4096;
  return (address & ~uint64_t{0xfff}) + distance + uint64_t{load >> 10 & 0xfff} * 8;
}

}  // namespace

uint32_t PltNames::SymbolOf(uint64_t slot, const std::string& section) {
  const auto [entry, added] = relocations_.try_emplace(section);
  auto& symbols = entry->second;
  if (added) {
    const std::string table = elf_.ReadSection(elf_.FindSection(section));
    for (ByteReader reader(table); !reader.done() && symbols.size() < 200'000;) {
      const auto relocation = reader.Read<Elf64_Rela>();
      if (ELF64_R_SYM(relocation.r_info) != 0)
        symbols.emplace_back(relocation.r_offset, ELF64_R_SYM(relocation.r_info));
    }
    std::sort(symbols.begin(), symbols.end());
  }
  const auto found = std::lower_bound(symbols.begin(), symbols.end(), std::pair(slot, 0U));
  return found != symbols.end() && found->first == slot ? found->second : 0;
}

std::string PltNames::TargetOf(uint64_t address) {
  for (const Section& section : elf_.sections()) {
    const uint64_t offset = address - section.header.sh_addr;
    if (!elf_.is_64_bit() || !absl::StartsWith(section.name, ".plt") ||
        offset >= section.header.sh_size) {
      continue;
    }
    // Entries of .plt.got are half as long unless they start with endbr64.
    const bool short_entries =
        section.name == ".plt.got" && elf_.ReadAtAddress(section.header.sh_addr, 1) == "\xff";
    const uint64_t entry_bytes = short_entries ? 8 : 16;
    const uint64_t stub = address - offset % entry_bytes;
    if (section.name == ".plt" && offset < entry_bytes) return "";  // It calls the dynamic linker.
    const std::string code = elf_.ReadAtAddress(stub, entry_bytes);
    const auto slot = elf_.header().e_machine == EM_X86_64 ? SlotOfX86Stub(code, stub)
                                                           : SlotOfArmStub(code, stub);
    // The second table is far larger, and only .plt.got needs it.
    uint32_t index = slot ? SymbolOf(*slot, ".rela.plt") : 0;
    if (slot && index == 0 && section.name != ".plt") index = SymbolOf(*slot, ".rela.dyn");
    const auto reader = SymbolReader::Open(elf_, SHT_DYNSYM);
    if (index == 0 || !reader) return "";
    const std::optional<Elf64_Sym> symbol = reader->At(index);
    return symbol ? reader->NameAt(symbol->st_name) : "";
  }
  return "";
}

}  // namespace pmuagent

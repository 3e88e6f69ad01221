#include "agent/target/elf/symbol_reader.h"

#include <algorithm>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"

namespace pmuagent {

std::optional<SymbolReader> SymbolReader::Open(const ElfFile& elf, uint32_t type) {
  for (const Section& section : elf.sections()) {
    if (section.header.sh_type == type && section.header.sh_link < elf.sections().size() &&
        section.header.sh_size <= ElfFile::kMaxSectionBytes) {
      return SymbolReader(elf, section, elf.sections()[section.header.sh_link]);
    }
  }
  return std::nullopt;
}

Elf64_Sym SymbolReader::Decode(StringView entry) const {
  if (elf_->is_64_bit()) return ByteReader(entry).Read<Elf64_Sym>();
  const auto narrow = ByteReader(entry).Read<Elf32_Sym>();
  return {narrow.st_name,  narrow.st_info,  narrow.st_other,
          narrow.st_shndx, narrow.st_value, narrow.st_size};
}

void SymbolReader::ForEach(const std::function<void(const Elf64_Sym&)>& visit) const {
  const uint64_t block_bytes = 4096 * entry_bytes();
  const Elf64_Shdr& table = table_->header;
  for (uint64_t done = 0; done < table.sh_size; done += block_bytes) {
    const std::string block =
        ReadAt(elf_->fd(), table.sh_offset + done, std::min(block_bytes, table.sh_size - done));
    if (block.empty()) return;
    for (ByteReader reader(block); reader.remaining() >= entry_bytes();) {
      visit(Decode(reader.Bytes(entry_bytes())));
    }
  }
}

std::optional<Elf64_Sym> SymbolReader::At(uint64_t index) const {
  if (index >= size()) return std::nullopt;
  return Decode(
      ReadAt(elf_->fd(), table_->header.sh_offset + index * entry_bytes(), entry_bytes()));
}

std::string SymbolReader::NameAt(uint32_t offset) const {
  if (offset >= names_->header.sh_size) return "";
  return ReadCStringAt(elf_->fd(), names_->header.sh_offset + offset);
}

std::optional<Elf64_Sym> SymbolReader::Find(StringView name) const {
  const std::string names = ReadNames();
  const std::string terminated = absl::StrCat(name, StringView("", 1));
  if (!absl::StrContains(names, terminated)) return std::nullopt;
  std::optional<Elf64_Sym> found;
  ForEach([&](const Elf64_Sym& symbol) {
    if (symbol.st_shndx != SHN_UNDEF &&
        ByteReader(names, symbol.st_name).Bytes(terminated.size()) == terminated) {
      found = symbol;
    }
  });
  return found;
}

StringView SymbolNameIn(StringView names, const Elf64_Sym& symbol) {
  const StringView name =
      ByteReader(names.substr(std::min<size_t>(symbol.st_name, names.size()), 4096)).CString();
  return name.substr(0, name.find('@'));
}

void ForEachDefinedSymbol(const ElfFile& elf,
                          const std::function<void(StringView name, const Elf64_Sym&)>& visit) {
  for (const uint32_t type : {SHT_SYMTAB, SHT_DYNSYM}) {
    const std::optional<SymbolReader> reader = SymbolReader::Open(elf, type);
    if (!reader) continue;
    const std::string names = reader->ReadNames();
    reader->ForEach([&](const Elf64_Sym& symbol) {
      if (symbol.st_shndx != SHN_UNDEF) visit(SymbolNameIn(names, symbol), symbol);
    });
  }
}

}  // namespace pmuagent

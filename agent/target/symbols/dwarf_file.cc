#include "agent/target/symbols/dwarf_file.h"

#include <gelf.h>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

bool IsUsed(const Section& section, bool is_split) {
  const std::string& name = section.name;
  return name.starts_with(".debug_") && name.ends_with(".dwo") == is_split &&
         section.header.sh_type != SHT_NOBITS && !name.starts_with(".debug_loc") &&
         !name.starts_with(".debug_mac") && name != ".debug_frame";
}

}  // namespace

DwarfSections::DwarfSections(const ElfFile& file, bool is_split) : file_(file), mapped_(NewElf()) {
  constexpr uint64_t kMostUnpackedBytes = uint64_t{2} << 30;
  size_t size = 0;
  const char* image = elf_rawfile(mapped_.get(), &size);
  for (size_t index = 0; index < file.sections().size(); ++index) {
    const Section& section = file.sections()[index];
    if (!IsUsed(section, is_split)) continue;
    contents_[index] =
        section.is_compressed()
            ? StringView(unpacked_.emplace_back(file.ReadSection(&section, kMostUnpackedBytes)))
            : ByteReader({image, size}, section.header.sh_offset).Bytes(section.header.sh_size);
  }
  JoinSectionsOfOneName();
}

// With -fdebug-types-section, GCC leaves each unit of a .dwo file in a section of its own.
void DwarfSections::JoinSectionsOfOneName() {
  std::map<std::string, std::vector<size_t>> by_name;
  for (const auto& [index, content] : contents_)
    by_name[file_.sections()[index].name].push_back(index);
  for (const auto& [name, indexes] : by_name) {
    if (indexes.size() == 1) continue;
    std::string& joined = unpacked_.emplace_back();
    for (const size_t index : indexes) absl::StrAppend(&joined, contents_.extract(index).mapped());
    contents_[indexes.front()] = joined;
  }
}

std::shared_ptr<Elf> DwarfSections::NewElf() const {
  return {elf_begin(file_.fd().get(), ELF_C_READ_MMAP_PRIVATE, nullptr), ElfCloser()};
}

StringView DwarfSections::Get(const std::string& name) const {
  for (const auto& [index, content] : contents_) {
    if (file_.sections()[index].name == name) return content;
  }
  return {};
}

std::shared_ptr<Dwarf> DwarfSections::Open(const Parts& parts) const {
  const std::shared_ptr<Elf> elf = NewElf();
  for (size_t index = 1; elf && index < file_.sections().size(); ++index) {
    const Section& section = file_.sections()[index];
    Elf_Scn* stored = elf_getscn(elf.get(), index);
    GElf_Shdr header = section.header;
    const auto content = contents_.find(index);
    Elf_Data* data = content != contents_.end() ? elf_getdata(stored, nullptr) : nullptr;
    if (data != nullptr) {
      const auto part = parts.find(section.name);
      const StringView bytes = part != parts.end() ? part->second : content->second;
      *data = {.d_buf = const_cast<char*>(bytes.data()),
               .d_type = ELF_T_BYTE,
               .d_version = EV_CURRENT,
               .d_size = bytes.size(),
               .d_align = 1};
      // Which of the two libdw reads depends on its version.
      if (Elf_Data* raw = elf_rawdata(stored, nullptr)) *raw = *data;
      header.sh_flags &= ~uint64_t{SHF_COMPRESSED | SHF_GROUP};
    } else {
      header.sh_name = 0;  // libdw goes by the names.
    }
    gelf_update_shdr(stored, &header);
  }
  Dwarf* dwarf = elf ? dwarf_begin_elf(elf.get(), DWARF_C_READ, nullptr) : nullptr;
  if (dwarf == nullptr) return nullptr;
  return {dwarf, [elf](Dwarf* ended) { dwarf_end(ended); }};
}

}  // namespace pmuagent

#include "agent/elf/elf_file.h"

#include <gelf.h>

#include <algorithm>

#include <absl/strings/escaping.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxSegments = 256;
constexpr size_t kMaxSections = 1024;

// libelf allocates for every section that an extended count claims, however large.
bool HasSaneSectionCount(const Fd& file) {
  const std::string bytes = ReadAt(file, 0, sizeof(Elf64_Ehdr));
  const auto wide = ByteReader(bytes).Read<Elf64_Ehdr>();
  const auto narrow = ByteReader(bytes).Read<Elf32_Ehdr>();
  return wide.e_ident[EI_CLASS] == ELFCLASS64 ? wide.e_shnum != 0 || wide.e_shoff == 0
                                              : narrow.e_shnum != 0 || narrow.e_shoff == 0;
}

}  // namespace

std::unique_ptr<ElfFile> ElfFile::Open(Fd file) {
  elf_version(EV_CURRENT);
  if (!file.valid() || ReadAt(file, 0, SELFMAG) != ELFMAG || !HasSaneSectionCount(file)) {
    return nullptr;
  }
  std::unique_ptr<ElfFile> result(new ElfFile(std::move(file)));
  const ElfHandle elf(elf_begin(result->file_.get(), ELF_C_READ, nullptr));
  if (!elf || gelf_getehdr(elf.get(), &result->header_) == nullptr ||
      result->header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    return nullptr;
  }
  result->ReadHeaders(elf.get());
  return result;
}

void ElfFile::ReadHeaders(Elf* elf) {
  for (int index = 0; header_.e_phnum <= kMaxSegments && index < header_.e_phnum; ++index) {
    GElf_Phdr segment{};
    if (gelf_getphdr(elf, index, &segment) != nullptr) segments_.push_back(segment);
  }
  for (size_t index = 0; index < std::min<size_t>(header_.e_shnum, kMaxSections); ++index) {
    gelf_getshdr(elf_getscn(elf, index), &sections_.emplace_back().header);
  }
  if (header_.e_shstrndx < sections_.size()) {
    const Elf64_Shdr& table = sections_[header_.e_shstrndx].header;
    const std::string names =
        ReadAt(file_, table.sh_offset, std::min<uint64_t>(table.sh_size, 65536));
    for (Section& section : sections_) {
      section.name = std::string(ByteReader(names, section.header.sh_name).CString().substr(0, 64));
    }
  }
  if (const Section* note = FindSection(".note.gnu.build-id")) {
    FindBuildId(note->header.sh_offset, note->header.sh_size, 4);
  }
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_NOTE && build_id_.empty()) {
      FindBuildId(segment.p_offset, segment.p_filesz, segment.p_align == 8 ? 8 : 4);
    }
  }
}

void ElfFile::FindBuildId(uint64_t offset, uint64_t size, uint64_t alignment) {
  const std::string notes = ReadAt(file_, offset, std::min<uint64_t>(size, 4096));
  ByteReader reader(notes);
  while (!reader.done()) {
    const auto note = reader.Read<Elf64_Nhdr>();
    const StringView owner = reader.Bytes(note.n_namesz);
    reader.Bytes(-reader.position() % alignment);
    const StringView content = reader.Bytes(note.n_descsz);
    if (note.n_type == NT_GNU_BUILD_ID && owner == StringView("GNU", 4) && content.size() >= 2 &&
        content.size() <= 64) {
      build_id_ = absl::BytesToHexString(content);
    }
    reader.Bytes(-reader.position() % alignment);
  }
}

const Section* ElfFile::FindSection(StringView name) const {
  for (const Section& section : sections_) {
    if (section.name == name && section.header.sh_type != SHT_NOBITS) return &section;
  }
  return nullptr;
}

const Elf64_Phdr* ElfFile::FindSegment(uint32_t type) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == type) return &segment;
  }
  return nullptr;
}

std::string ElfFile::ReadSection(const Section* section) const {
  if (section == nullptr || section->header.sh_size > kMaxSectionBytes) return "";
  if ((section->header.sh_flags & SHF_COMPRESSED) != 0) return Decompress(*section);
  return ReadAt(file_, section->header.sh_offset, section->header.sh_size);
}

std::string ElfFile::Decompress(const Section& section) const {
  if (!HasSaneSectionCount(file_)) return "";
  const ElfHandle elf(elf_begin(file_.get(), ELF_C_READ, nullptr));
  Elf_Scn* stored = elf_getscn(elf.get(), &section - sections_.data());
  GElf_Chdr compression{};
  if (gelf_getchdr(stored, &compression) == nullptr || compression.ch_size > kMaxSectionBytes ||
      compression.ch_addralign > 4096 || elf_compress(stored, 0, 0) < 0) {
    return "";
  }
  const Elf_Data* data = elf_getdata(stored, nullptr);
  if (data == nullptr || data->d_buf == nullptr) return "";
  return {static_cast<const char*>(data->d_buf), data->d_size};
}

std::string ElfFile::ReadAtAddress(uint64_t address, uint64_t count) const {
  const std::optional<uint64_t> offset = OffsetOfAddress(address);
  return offset && count <= kMaxSectionBytes ? ReadAt(file_, *offset, count) : "";
}

std::optional<uint64_t> ElfFile::AddressOfOffset(uint64_t offset) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz) {
      return offset - segment.p_offset + segment.p_vaddr;
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> ElfFile::OffsetOfAddress(uint64_t address) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz) {
      return address - segment.p_vaddr + segment.p_offset;
    }
  }
  return std::nullopt;
}

}  // namespace pmuagent

#include "agent/target/elf/elf_file.h"

#include <endian.h>
#include <gelf.h>
#include <zstd.h>

#include <algorithm>

#include <absl/strings/escaping.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/target/elf/dynamic_sections.h"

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
      section.has_gnu_compression = section.name.starts_with(".zdebug_");
      if (section.has_gnu_compression) section.name.erase(1, 1);
    }
  }
  if (sections_.empty()) sections_ = SectionsOfDynamicSegment(*this);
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

std::string ElfFile::ReadSection(const Section* section, uint64_t most_bytes) const {
  constexpr uint32_t kZstd = 2;
  if (section == nullptr || section->header.sh_size > most_bytes) return "";
  std::string stored = ReadAt(file_, section->header.sh_offset, section->header.sh_size);
  if (!section->is_compressed()) return stored;
  ByteReader reader(stored);
  Elf64_Chdr compression{};
  if (section->has_gnu_compression) {
    if (reader.Bytes(4) != "ZLIB") return "";
    compression = {.ch_type = ELFCOMPRESS_ZLIB, .ch_size = be64toh(reader.Read<uint64_t>())};
  } else if (is_64_bit()) {
    compression = reader.Read<Elf64_Chdr>();
  } else {
    const auto narrow = reader.Read<Elf32_Chdr>();
    compression = {.ch_type = narrow.ch_type, .ch_size = narrow.ch_size};
  }
  if (compression.ch_size > most_bytes) return "";
  const StringView packed = reader.Bytes(reader.remaining());
  std::string plain(compression.ch_size, '\0');
  const bool is_whole = compression.ch_type == kZstd
                            ? ZSTD_decompress(plain.data(), plain.size(), packed.data(),
                                              packed.size()) == plain.size()
                            : compression.ch_type == ELFCOMPRESS_ZLIB && InflateInto(packed, plain);
  if (!is_whole) return "";
  return plain;
}

std::string ElfFile::ReadAtAddress(uint64_t address, uint64_t count) const {
  const std::optional<uint64_t> offset = OffsetOfAddress(address);
  return offset && count <= kMaxSectionBytes ? ReadAt(file_, *offset, count) : "";
}

// Unlike GNU ld, lld leaves a word at 0 if the loader is to fill it in.
uint64_t ElfFile::ReadPointer(uint64_t address) const {
  const auto stored = ByteReader(ReadAtAddress(address, sizeof(uint64_t))).Read<uint64_t>();
  if (stored != 0) return stored;
  const std::string relocations = ReadSection(FindSection(".rela.dyn"));
  for (ByteReader reader(relocations); !reader.done();) {
    const auto relocation = reader.Read<Elf64_Rela>();
    if (relocation.r_offset == address && ELF64_R_SYM(relocation.r_info) == 0)
      return relocation.r_addend;
  }
  return 0;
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

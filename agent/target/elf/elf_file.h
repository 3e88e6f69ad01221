// Reads the headers and sections of an ELF file, which is not trusted. A recording does so only in
// the sandbox.
#pragma once

#include <elf.h>
#include <libelf.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

struct Section {
  std::string name;
  Elf64_Shdr header;
  bool has_gnu_compression = false;  // The file calls it .zdebug_X, and `name` is .debug_X.

  bool is_compressed() const {
    return has_gnu_compression || (header.sh_flags & SHF_COMPRESSED) != 0;
  }
};

struct ElfCloser {
  void operator()(Elf* elf) const { elf_end(elf); }
};
using ElfHandle = std::unique_ptr<Elf, ElfCloser>;

// An executable, library or debug file. It is read with pread and never mapped, so its owner can
// truncate it at any time and only make reads come out short. 32-bit headers are widened.
class ElfFile {
 public:
  // No section larger than this is read whole.
  static constexpr uint64_t kMaxSectionBytes = 256 << 20;

  // Null if the file is not ELF.
  static std::unique_ptr<ElfFile> Open(Fd file);

  const Fd& fd() const { return file_; }
  const Elf64_Ehdr& header() const { return header_; }
  bool is_64_bit() const { return header_.e_ident[EI_CLASS] == ELFCLASS64; }
  bool is_dynamic_program() const { return FindSegment(PT_INTERP) != nullptr; }
  const std::vector<Elf64_Phdr>& segments() const { return segments_; }
  const std::vector<Section>& sections() const { return sections_; }

  // In hexadecimal; empty if there is none.
  const std::string& build_id() const { return build_id_; }

  // Only sections with content in this file.
  const Section* FindSection(StringView name) const;
  const Elf64_Phdr* FindSegment(uint32_t type) const;

  // Decompressed; empty if the section is missing, damaged or too large.
  std::string ReadSection(const Section* section, uint64_t most_bytes = kMaxSectionBytes) const;
  std::string ReadAtAddress(uint64_t address, uint64_t count) const;
  // The word at an address once the file is loaded at 0; 0 if that is not known.
  uint64_t ReadPointer(uint64_t address) const;

  std::optional<uint64_t> AddressOfOffset(uint64_t offset) const;
  std::optional<uint64_t> OffsetOfAddress(uint64_t address) const;

 private:
  explicit ElfFile(Fd file) : file_(std::move(file)) {}
  void ReadHeaders(Elf* elf);
  void FindBuildId(uint64_t offset, uint64_t size, uint64_t alignment);

  Fd file_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::vector<Section> sections_;
  std::string build_id_;
};

}  // namespace pmuagent

// Reads .eh_frame or .debug_frame. It runs in the sandbox.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/page_cache.h"
#include "agent/target/elf/elf_file.h"
#include "agent/target/unwind/cfi_program.h"

namespace pmuagent {

// The call frame information in one section, indexed by address.
class CfiTable {
 public:
  // The file must outlive the table, which reads each function's entry when it is wanted.
  static std::optional<CfiTable> OfEhFrame(const ElfFile& elf);
  static std::optional<CfiTable> OfDebugFrame(const ElfFile& elf);

  void EmitRules(AddressRange range, const RuleSink& sink) const;

  // The function whose entry covers an address.
  std::optional<AddressRange> RangeAt(uint64_t address) const;

  size_t memory_bytes() const {
    return index_.capacity() * sizeof(IndexEntry) + content_.size() + block_.size() +
           index_pages_.memory_bytes();
  }

 private:
  struct IndexEntry {
    uint64_t start;
    uint64_t offset;
  };
  struct Fde {
    const Cie* cie;
    AddressRange range;
    StringView instructions;
    size_t total_bytes;
  };

  CfiTable() = default;
  bool ReadSortedIndex(const ElfFile& elf, const Elf64_Phdr& segment);
  void BuildIndex();
  IndexEntry EntryAt(size_t index) const;
  size_t FirstAfter(uint64_t address) const;
  // What these three return holds until the next call of any of them.
  StringView Read(uint64_t offset, uint64_t count) const;
  StringView ReadEntry(uint64_t offset, uint64_t most_bytes) const;
  std::optional<Fde> ReadFde(uint64_t offset) const;

  bool is_eh_frame_ = true;
  uint64_t address_ = 0;
  // The section is either on disk or, without an index or when compressed, in memory.
  const Fd* file_ = nullptr;
  uint64_t file_offset_ = 0;
  std::string content_;
  mutable std::string block_;  // What was last read from the disk: neighbours lie together.
  mutable uint64_t block_offset_ = 0;
  mutable std::map<uint64_t, std::optional<Cie>> cies_;
  // The linker's index is searched on disk, since a run needs little of a large one.
  size_t function_count_ = 0;
  uint64_t index_address_ = 0;  // What its entries are relative to.
  uint64_t index_offset_ = 0;
  mutable PageCache index_pages_{4096, 32};
  std::vector<IndexEntry> index_;  // Ours, where the linker has made none.
};

}  // namespace pmuagent

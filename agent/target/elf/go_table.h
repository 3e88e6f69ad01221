// Reads Go's table of functions. It runs in the sandbox.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/target/elf/elf_file.h"

namespace pmuagent {

// The table of functions that the Go runtime keeps even in a stripped binary, from Go 1.18 on.
class GoTable {
 public:
  struct Function {
    uint64_t start = 0;
    uint64_t end = 0;
    uint32_t name = 0;
    uint32_t frame_sizes = 0;  // These three are offsets of tables for ValuesOf.
    uint32_t files = 0;
    uint32_t lines = 0;
    uint32_t unit = 0;
    uint32_t start_line = 0;  // From Go 1.20 on.
    bool is_first_frame = false;
    bool moves_stack = false;
  };

  // A value that holds from the end of the one before, or from the function's start.
  struct Value {
    uint64_t end = 0;
    int64_t value = 0;
  };

  // The file must outlive the table.
  static std::optional<GoTable> Open(const ElfFile& elf);

  // Those that overlap a range of addresses, in order.
  std::vector<Function> FunctionsIn(uint64_t start, uint64_t end) const;
  std::vector<Value> ValuesOf(const Function& function, uint32_t table) const;
  std::string NameOf(const Function& function) const;
  std::string FileName(const Function& function, int64_t number) const;

  size_t memory_bytes() const { return index_.size() * sizeof(IndexEntry); }

 private:
  struct Header {
    uint32_t magic;
    uint16_t padding;
    uint8_t instruction_bytes;
    uint8_t pointer_bytes;
    uint64_t function_count, file_count, text, names, units, files, values, functions;
  };
  struct IndexEntry {
    uint32_t start;
    uint32_t record;
  };

  GoTable() = default;
  static std::optional<GoTable> OpenAt(const ElfFile& elf, uint64_t address);
  std::string Read(uint64_t offset, uint64_t count) const;

  const Fd* file_ = nullptr;
  uint64_t offset_ = 0;
  Header header_{};
  std::vector<IndexEntry> index_;  // The last only marks the end.
};

}  // namespace pmuagent

// Says what kind of memory a data address is in, and where in a binary if it may be a variable.
#pragma once

#include <functional>

#include "agent/target/elf/elf_file.h"
#include "agent/target/process/process_table.h"

namespace pmuagent {

// A PT_LOAD of an ELF file.
struct LoadSegment {
  uint64_t offset = 0;
  uint64_t address = 0;
  uint64_t file_bytes = 0;
  uint64_t memory_bytes = 0;
  uint32_t flags = 0;
};
std::vector<LoadSegment> LoadSegmentsOf(const ElfFile& elf);

struct DataPlace {
  std::string region;  // `[heap]`, `[stack]`, `[anon]`, `[kernel]` or a file's name.
  bool is_read_only = false;
  MappedFile* code = nullptr;  // If the address is in a binary's segments: that binary's code,
  uint64_t link_address = 0;   // and the address as its symbols have it.
};

// `segments_of` gives those of a mapping's file; none if that cannot be read.
DataPlace FindDataPlace(const Process& process, uint64_t address, uint64_t time_ns,
                        const std::function<std::vector<LoadSegment>(MappedFile&)>& segments_of);

}  // namespace pmuagent

// Compiles the unwind rules of a binary. It runs in the sandbox.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "agent/target/elf/binary.h"
#include "agent/target/elf/go_table.h"
#include "agent/target/unwind/cfi_table.h"
#include "agent/target/unwind/rule_canvas.h"

namespace pmuagent {

// Turns whatever a binary has to say about its frames into rules, a chunk at a time.
class RuleCompiler {
 public:
  explicit RuleCompiler(const Binary& binary);

  // The chunk that starts at this offset of the file.
  CompiledChunk Compile(uint64_t chunk_offset) const;

  size_t memory_bytes() const;

 private:
  const ElfFile* elf_ = nullptr;  // Null if it is not code of our architecture.
  std::optional<CfiTable> eh_frame_;
  std::optional<CfiTable> debug_frame_;
  std::optional<GoTable> go_;
  bool infers_rules_ = false;
  bool may_have_known_code_ = true;  // To look for it costs a read of each chunk.
};

}  // namespace pmuagent

// Names Python frames from the code objects that BPF has copied. Only the unwinder's thread uses
// it.
#pragma once

#include <cstdint>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "agent/base/status.h"
#include "agent/target/runtimes/cpython/shared.h"
#include "agent/target/symbols/code_name.h"

namespace pmuagent {

// The line of an instruction, from a code object's co_linetable in 3.11 and later; 0 if it has
// none.
uint32_t PythonLineOf(StringView line_table, uint32_t first_line, uint64_t instruction);

// The code objects that BPF has described, up to a budget.
class PythonCodes {
 public:
  void Add(const pa_python_code& code);
  bool is_full() const;
  CodeName NameOf(uint64_t frame) const;

  // Between windows. If it holds many, it keeps them only until the next call, and returns true:
  // those that are still in use must then be added again.
  bool Age();

 private:
  struct Code {
    NamedCall start;
    std::string line_table;
    uint32_t version = 0;
  };

  absl::flat_hash_map<uint64_t, Code> codes_;
  absl::flat_hash_map<uint64_t, Code> aged_;
  size_t bytes_ = 0;
};

}  // namespace pmuagent

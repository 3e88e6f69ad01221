// Bounds the names of a window's runtime frames. Each distinct frame has a copy of those of all its
// inlined calls, so a little code can make a great many.
#pragma once

#include "agent/target/symbols/code_name.h"

namespace pmuagent {

class NameBudget {
 public:
  // Empties a name that does not fit. Long ones get only half, so that they leave room for others.
  void Admit(CodeName& name) {
    constexpr size_t kBudgetBytes = 128 << 20;
    constexpr size_t kLongNameBytes = 4096;
    size_t bytes = 0;
    for (const NamedCall& call : name)
      bytes += sizeof(call) + call.function.size() + call.file.size();
    if (bytes_ + bytes <= kBudgetBytes / (bytes > kLongNameBytes ? 2 : 1)) {
      bytes_ += bytes;
    } else {
      name = CodeName();
      has_refused_ = true;
    }
  }
  bool has_refused() const { return has_refused_; }

 private:
  size_t bytes_ = 0;
  bool has_refused_ = false;
};

}  // namespace pmuagent

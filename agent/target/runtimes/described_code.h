// Keeps the descriptions of a runtime's code within a budget, and names frames from them. Only the
// unwinder's thread uses it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "agent/target/runtimes/code_description.h"
#include "agent/target/runtimes/runtime.h"

namespace pmuagent {

class DescribedCode {
 public:
  static constexpr size_t kBudgetBytes = 64 << 20;
  static constexpr size_t kMostBytesOfAProcess = 32 << 20;

  // Returns whether the code is known. If so, it counts as in use.
  bool Touch(uint64_t id) const;
  // Whether more of that process's code may be added.
  bool HasRoom(uint64_t image) const;
  // The description is not trusted.
  void Add(uint64_t id, uint64_t image, CodeDescription description);

  // The module is empty if the code is not known.
  RuntimeFrame NameOf(uint64_t frame) const;

  // Between windows. If it holds much, it marks the code that was not in use, and drops at the next
  // call what is still not. Returns whether it has marked any, which BPF must then announce again.
  bool Age();

 private:
  enum class Use : uint8_t { kRecent, kIdle, kMarked };
  struct Code {
    uint64_t image = 0;
    uint32_t module = 0;
    mutable Use use = Use::kRecent;
    std::vector<CodeDescription::Scope> scopes;
    std::vector<CodeDescription::Row> rows;
  };

  // Adds the code, whose scopes so far number their functions as `functions` does.
  template <typename Functions>
  void Keep(uint64_t id, Code code, const Functions& functions);

  absl::flat_hash_map<uint64_t, Code> codes_;
  Interner<SourceFunction> functions_;
  Interner<std::string> modules_;
  absl::flat_hash_map<uint64_t, size_t> bytes_by_image_;
  size_t bytes_ = 0;
};

}  // namespace pmuagent

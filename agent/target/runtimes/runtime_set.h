// All the runtimes of one recording, found by the kind of a frame or a message. The unwinder's
// thread owns it.
#pragma once

#include <span>

#include "agent/target/runtimes/runtime.h"

namespace pmuagent {

// In the sandbox: asks each runtime whether the binary is its own.
std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeRuntime(const Binary& binary);

// In the sandbox: RuntimeKind::read_process of the JIT that gave the layout.
absl::StatusOr<pa_runtime_layout> ReadJitLayout(const pa_runtime_layout& of_binary, uint64_t base,
                                                ProcessMemory& memory);

// RuntimeKind::name of the runtime that gave the layout.
std::string NameOfRuntime(const pa_runtime_layout& layout);

bool IsNamedLikeARuntime(StringView file_name);

// Both are false for a number that is no runtime's kind.
bool IsInterpreter(uint64_t kind);
bool IsJit(uint64_t kind);

class RuntimeSet {
 public:
  RuntimeSet(const ProcFs& proc, TargetReader& reader);

  // Null for the frames of files and of the kernel.
  Runtime* Of(uint64_t kind) const {
    return kind - 1 < runtimes_.size() ? runtimes_[kind - 1].get() : nullptr;
  }
  const std::vector<std::unique_ptr<Runtime>>& all() const { return runtimes_; }

  void MakeLasting(std::span<uint64_t> frames, const pa_task& task, uint64_t sampled_ns) const;
  bool needs_refreshing() const;
  void Refresh(uint64_t until_ns) const;

 private:
  std::vector<std::unique_ptr<Runtime>> runtimes_;  // In the order of their kinds.
};

}  // namespace pmuagent

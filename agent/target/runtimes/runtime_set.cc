#include "agent/target/runtimes/runtime_set.h"

#include <algorithm>

namespace pmuagent {
namespace {

const std::vector<RuntimeKind>& RuntimeKinds() {
#define PMUAGENT_RUNTIME_KIND(name) name##_runtime(),
  static const std::vector<RuntimeKind> kinds = {
      PA_FOR_EACH_RUNTIME(PMUAGENT_RUNTIME_KIND, PMUAGENT_RUNTIME_KIND)};
  return kinds;
}

}  // namespace

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeRuntime(const Binary& binary) {
  for (const RuntimeKind& kind : RuntimeKinds()) {
    if (kind.recognize == nullptr) continue;
    if (auto layout = kind.recognize(binary)) return layout;
  }
  return std::nullopt;
}

absl::StatusOr<pa_runtime_layout> ReadJitLayout(const pa_runtime_layout& of_binary, uint64_t base,
                                                ProcessMemory& memory) {
  return RuntimeKinds()[of_binary.kind - 1].read_process(of_binary, base, memory);
}

std::string NameOfRuntime(const pa_runtime_layout& layout) {
  const bool has_name = IsInterpreter(layout.kind) || IsJit(layout.kind);
  return has_name ? RuntimeKinds()[layout.kind - 1].name(layout) : "";
}

bool IsInterpreter(uint64_t kind) {
  return kind - 1 < RuntimeKinds().size() && kind != PA_KIND_ANONYMOUS && !IsJit(kind);
}

bool IsJit(uint64_t kind) {
  return kind - 1 < RuntimeKinds().size() && RuntimeKinds()[kind - 1].read_process != nullptr;
}

bool IsNamedLikeARuntime(StringView file_name) {
  return std::ranges::any_of(RuntimeKinds(), [&](const RuntimeKind& kind) {
    return kind.is_likely_binary != nullptr && kind.is_likely_binary(file_name);
  });
}

RuntimeSet::RuntimeSet(const ProcFs& proc, TargetReader& reader) {
  for (const RuntimeKind& kind : RuntimeKinds()) runtimes_.push_back(kind.start(proc, reader));
}

void RuntimeSet::MakeLasting(std::span<uint64_t> frames, const pa_task& task,
                             uint64_t sampled_ns) const {
  for (uint64_t& frame : frames) {
    if (Runtime* runtime = Of(pa_frame_kind_of(frame)))
      frame = runtime->MakeLasting(frame, task, sampled_ns);
  }
}

bool RuntimeSet::needs_refreshing() const {
  return std::any_of(runtimes_.begin(), runtimes_.end(), std::mem_fn(&Runtime::needs_refreshing));
}

void RuntimeSet::Refresh(uint64_t until_ns) const {
  for (const auto& runtime : runtimes_) runtime->Refresh(until_ns);
}

}  // namespace pmuagent

#include "agent/symbols/jit_names.h"

namespace pmuagent {

void JitNames::Track(const pa_task& task) {
  constexpr size_t kMaxProcesses = 2048;  // Each holds two descriptors.
  if (maps_.size() < kMaxProcesses) maps_.try_emplace(task.image, proc_, task.pid);
}

void JitNames::UpdateMaps() {
  for (auto& [image, map] : maps_) map.Update(budget_bytes_);
}

void JitNames::Pin(const pa_task& task, std::vector<uint64_t>& frames) {
  for (uint64_t& frame : frames) {
    if (pa_frame_source(frame) != PA_FRAME_ANONYMOUS) continue;
    Track(task);
    const uint64_t address = frame & ~PA_FRAME_ANONYMOUS;
    const auto map = maps_.find(task.image);
    const std::string* name = map == maps_.end() ? nullptr : map->second.Find(address);
    frame =
        PA_FRAME_ANONYMOUS | pinned_.Intern({task.image, address, name != nullptr ? *name : ""});
  }
}

JitNames::Frame JitNames::NameOf(uint64_t pinned) const {
  const auto& [image, address, name] = pinned_[pinned & ~PA_FRAME_ANONYMOUS];
  const auto map = maps_.find(image);
  const std::string* later =
      name.empty() && map != maps_.end() ? map->second.Find(address) : nullptr;
  return {address, later != nullptr ? *later : name};
}

}  // namespace pmuagent

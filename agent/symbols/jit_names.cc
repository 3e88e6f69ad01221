#include "agent/symbols/jit_names.h"

namespace pmuagent {

void JitNames::Track(const pa_task& task) {
  constexpr size_t kMaxProcesses = 2048;  // Each holds two descriptors.
  if (maps_.contains(task.image)) return;
  if (maps_.size() == kMaxProcesses) {
    passed_a_limit_ = true;
    return;
  }
  // What was replaced before the first sample makes no sample ambiguous: round 0.
  Update(maps_.try_emplace(task.image, proc_, task.pid).first->second, 0);
}

void JitNames::Update(PerfMap& map, uint64_t round) {
  constexpr size_t kBudgetBytes = 96 << 20;
  used_bytes_ -= map.symbols().memory_bytes();
  map.Update(round, kBudgetBytes - used_bytes_);
  used_bytes_ += map.symbols().memory_bytes();
  passed_a_limit_ |= map.gave_up();
}

void JitNames::Forget() {
  pinned_ = {};
  passed_a_limit_ = false;
  std::erase_if(maps_, [&](const auto& entry) {
    const bool has_ended = entry.second.HasEnded(proc_);
    if (has_ended) used_bytes_ -= entry.second.symbols().memory_bytes();
    return has_ended;
  });
}

void JitNames::UpdateMaps() {
  ++round_;
  for (auto& [image, map] : maps_) Update(map, round_);
}

const JitSymbols::Symbol* JitNames::Find(uint64_t image, uint64_t address) const {
  const auto map = maps_.find(image);
  return map == maps_.end() ? nullptr : map->second.symbols().Find(address);
}

void JitNames::Pin(const pa_task& task, std::vector<uint64_t>& frames) {
  for (uint64_t& frame : frames) {
    if (pa_frame_source(frame) != PA_FRAME_ANONYMOUS) continue;
    Track(task);
    const uint64_t address = frame & ~PA_FRAME_ANONYMOUS;
    const JitSymbols::Symbol* symbol = Find(task.image, address);
    // If the code there changed since the last look, the sample may be of either, and stays
    // unnamed.
    const bool ambiguous = symbol != nullptr && symbol->changed_in == round_;
    frame =
        PA_FRAME_ANONYMOUS | pinned_.Intern({ambiguous ? 0 : task.image, address,
                                             symbol != nullptr && !ambiguous ? symbol->name : ""});
  }
}

JitNames::Frame JitNames::NameOf(uint64_t pinned) const {
  const auto& [image, address, name] = pinned_[pinned & ~PA_FRAME_ANONYMOUS];
  const JitSymbols::Symbol* later = name.empty() ? Find(image, address) : nullptr;
  return {address, later != nullptr && later->changed_in == 0 ? later->name : name};
}

}  // namespace pmuagent

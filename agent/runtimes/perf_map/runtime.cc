// Any JIT that writes /tmp/perf-PID.map. A frame arrives as an address, which means something only
// in one process at one time, so it is looked up soon after it was sampled.
#include "agent/runtimes/runtime.h"

#include <map>

#include "agent/base/clock.h"
#include "agent/base/interner.h"
#include "agent/runtimes/perf_map/map_file.h"
#include "agent/runtimes/perf_map/shared.h"

namespace pmuagent {
namespace {

class PerfMapRuntime : public Runtime {
 public:
  PerfMapRuntime(const ProcFs& proc, TargetReader& reader) : proc_(proc), reader_(reader) {}

  void OnMessage(StringView message) override {
    Track(ByteReader(message).Read<pa_jit_notice>().task);
  }

  uint64_t MakeLasting(uint64_t frame, const pa_task& task, uint64_t sampled_ns) override {
    Track(task);
    const uint64_t address = frame & PA_FRAME_VALUE_MASK;
    const JitSymbols::Symbol* symbol = Find(task.image, address);
    // If the code there was replaced around then, the sample may be of either, and stays unnamed.
    const bool is_ambiguous = symbol != nullptr && symbol->replaced_other_ns > sampled_ns;
    const uint32_t number =
        looked_up_.Intern({is_ambiguous ? 0 : task.image, address,
                           symbol != nullptr && !is_ambiguous ? symbol->name : ""});
    return pa_frame(PA_KIND_perf_map, number);
  }

  bool needs_refreshing() const override { return !maps_.empty(); }

  void Refresh() override {
    for (auto& [image, map] : maps_) Update(map, MonotonicNs());
  }

  // A frame that had no name when it was looked up gets the one that its map has now.
  RuntimeFrame NameOf(uint64_t frame) const override {
    const auto& [image, address, name] = looked_up_[frame & PA_FRAME_VALUE_MASK];
    const JitSymbols::Symbol* later = name.empty() ? Find(image, address) : nullptr;
    return {"[anon]",
            false,
            address,
            {{later != nullptr && later->replaced_other_ns == 0 ? later->name : name}}};
  }

  WindowEnd EndWindow() override {
    looked_up_ = {};
    std::erase_if(maps_, [&](const auto& entry) {
      const bool has_ended = entry.second.HasEnded();
      if (has_ended) used_bytes_ -= entry.second.symbols().memory_bytes();
      return has_ended;
    });
    if (!std::exchange(passed_a_limit_, false)) return {};
    return {"some JIT code has no names: its perf maps are too many or too large"};
  }

 private:
  void Track(const pa_task& task) {
    constexpr size_t kMaxProcesses = 2048;  // Each holds two descriptors.
    if (maps_.contains(task.image)) return;
    if (maps_.size() == kMaxProcesses) {
      passed_a_limit_ = true;
      return;
    }
    // What was replaced before the first sample makes no sample ambiguous, so it gets no time.
    Update(maps_.try_emplace(task.image, proc_, reader_, task.pid).first->second, 0);
  }

  void Update(PerfMap& map, uint64_t now_ns) {
    constexpr size_t kBudgetBytes = 96 << 20;
    used_bytes_ -= map.symbols().memory_bytes();
    map.Update(now_ns, kBudgetBytes - used_bytes_);
    used_bytes_ += map.symbols().memory_bytes();
    passed_a_limit_ |= map.gave_up();
  }

  const JitSymbols::Symbol* Find(uint64_t image, uint64_t address) const {
    const auto map = maps_.find(image);
    return map == maps_.end() ? nullptr : map->second.symbols().Find(address);
  }

  const ProcFs& proc_;
  TargetReader& reader_;
  std::map<uint64_t, PerfMap> maps_;                                 // By pa_task::image.
  Interner<std::tuple<uint64_t, uint64_t, std::string>> looked_up_;  // image, address, name
  size_t used_bytes_ = 0;
  bool passed_a_limit_ = false;
};

}  // namespace

RuntimeKind perf_map_runtime() {
  return {nullptr, [](const ProcFs& proc, TargetReader& reader) -> std::unique_ptr<Runtime> {
            return std::make_unique<PerfMapRuntime>(proc, reader);
          }};
}

}  // namespace pmuagent

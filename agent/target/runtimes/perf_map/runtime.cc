// Any JIT that writes a perf map or a jitdump file. A frame arrives as an address, which means
// something only in one process at one time, so it is looked up soon after it was sampled.
#include "agent/target/runtimes/runtime.h"

#include <algorithm>
#include <map>
#include <set>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/interner.h"
#include "agent/target/runtimes/perf_map/map_file.h"
#include "agent/target/runtimes/perf_map/shared.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxProcesses = 2048;  // Each holds two descriptors.
constexpr size_t kNameBudgetBytes = 128 << 20;
constexpr size_t kMostNameBytesOfAProcess = 96 << 20;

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

  void Refresh(uint64_t until_ns) override {
    const uint64_t now = MonotonicNs();
    for (auto& [image, map] : maps_) Update(map, now, until_ns);
    // A single recording has no end of a window at which to do this.
    const bool is_short = passed_a_limit_ || maps_.size() > kMaxProcesses / 2;
    if (is_short && now > swept_ns_ + kNsPerSecond) ForgetEnded();
  }

  RuntimeFrame NameOf(uint64_t frame) const override {
    const uint32_t number = frame & PA_FRAME_VALUE_MASK;
    const auto last = last_names_.find(number);
    return {"[anon]",
            "",
            false,
            std::get<1>(looked_up_[number]),
            {{last != last_names_.end() ? last->second : LatestName(number)}}};
  }

  void EndWindow(std::vector<std::string>& warnings) override {
    NoteMissingMaps();
    for (const auto& [runtime, remedy] : std::exchange(remedies_, {}))
      warnings.push_back(
          absl::StrCat("the code that ", runtime, " generates has no names; ", remedy));
    looked_up_ = {};
    last_names_.clear();
    if (std::exchange(passed_a_limit_, false))
      warnings.emplace_back(
          "some JIT code has no names: its perf maps or jitdump files are too many or too large");
  }

  bool ForgetUnused() override {
    ForgetEnded();
    return false;
  }

 private:
  // A frame that had no name when it was looked up gets the one that its map has now.
  std::string LatestName(uint32_t number) const {
    const auto& [image, address, name] = looked_up_[number];
    const JitSymbols::Symbol* later = name.empty() ? Find(image, address) : nullptr;
    return later != nullptr && later->replaced_other_ns == 0 ? later->name : name;
  }

  void NoteMissingMaps() {
    for (uint32_t number = 0; number < looked_up_.size(); ++number) {
      const auto map = maps_.find(std::get<0>(looked_up_[number]));
      if (map == maps_.end() || map->second.has_file()) continue;
      if (const PerfMapSwitch* known = map->second.perf_map_switch())
        remedies_.emplace(known->runtime, known->remedy);
    }
  }

  // A process is forgotten at the call after the one that finds it gone, since samples may be on
  // their way.
  void ForgetEnded() {
    swept_ns_ = MonotonicNs();
    if (!ended_.empty()) NoteMissingMaps();
    for (uint32_t number = 0; !ended_.empty() && number < looked_up_.size(); ++number) {
      const auto& [image, address, name] = looked_up_[number];
      if (name.empty() && ended_.contains(image)) last_names_.emplace(number, LatestName(number));
    }
    for (const uint64_t image : std::exchange(ended_, {})) {
      used_bytes_ -= maps_.at(image).symbols().memory_bytes();
      maps_.erase(image);
    }
    for (const auto& [image, map] : maps_) {
      if (!map.is_behind() && map.HasEnded()) ended_.insert(image);
    }
  }

  void Track(const pa_task& task) {
    if (maps_.contains(task.image)) return;
    if (maps_.size() == kMaxProcesses || AreDescriptorsShort()) {
      passed_a_limit_ = true;
      return;
    }
    // What was replaced before the first sample makes no sample ambiguous, so it gets no time.
    Update(maps_.try_emplace(task.image, proc_, reader_, task.pid).first->second, 0, 0);
  }

  // When the names outgrow the budget, the process that has the most gives up, until there is room.
  void Update(PerfMap& map, uint64_t now_ns, uint64_t until_ns) {
    const size_t room = std::min(kMostNameBytesOfAProcess, kNameBudgetBytes - used_bytes_);
    if (map.needed_bytes() < room) map.TryAgain();
    used_bytes_ -= map.symbols().memory_bytes();
    map.Update(now_ns, kMostNameBytesOfAProcess, until_ns);
    used_bytes_ += map.symbols().memory_bytes();
    passed_a_limit_ |= map.gave_up();
    while (used_bytes_ > kNameBudgetBytes) {
      PerfMap& largest = std::ranges::max_element(maps_, {}, [](const auto& entry) {
                           return entry.second.symbols().memory_bytes();
                         })->second;
      used_bytes_ -= largest.symbols().memory_bytes();
      largest.GiveUp();
      passed_a_limit_ = true;
    }
  }

  const JitSymbols::Symbol* Find(uint64_t image, uint64_t address) const {
    const auto map = maps_.find(image);
    return map == maps_.end() || map->second.is_behind() ? nullptr
                                                         : map->second.symbols().Find(address);
  }

  const ProcFs& proc_;
  TargetReader& reader_;
  std::map<uint64_t, PerfMap> maps_;                                 // By pa_task::image.
  Interner<std::tuple<uint64_t, uint64_t, std::string>> looked_up_;  // image, address, name
  std::map<uint32_t, std::string> last_names_;  // Of those whose processes have been forgotten.
  std::set<uint64_t> ended_;
  std::map<StringView, StringView> remedies_;  // For the runtimes whose code had no map.
  uint64_t swept_ns_ = 0;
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

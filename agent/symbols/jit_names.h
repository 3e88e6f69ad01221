#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "agent/base/interner.h"
#include "agent/symbols/perf_map.h"
#include "pmuagent/samples.h"

namespace pmuagent {

// Names code in anonymous memory. An address there means something only in one process at one
// time, so frames are looked up soon after they are taken.
class JitNames {
 public:
  struct Frame {
    uint64_t address = 0;
    std::string function;
  };

  explicit JitNames(const ProcFs& proc) : proc_(proc) {}

  // Call it while the process still runs.
  void Track(const pa_task& task);
  bool tracks_any() const { return !maps_.empty(); }
  void UpdateMaps();
  bool passed_a_limit() const { return passed_a_limit_; }

  // Between windows: forgets the pinned frames, and the maps of processes that have ended.
  void Forget();

  // Replaces the address in each anonymous frame by a number for NameOf.
  void Pin(const pa_task& task, std::vector<uint64_t>& frames);
  // A frame that had no name when it was pinned gets the one that its map has now.
  Frame NameOf(uint64_t pinned) const;

 private:
  void Update(PerfMap& map, uint64_t round);
  const JitSymbols::Symbol* Find(uint64_t image, uint64_t address) const;

  const ProcFs& proc_;
  std::map<uint64_t, PerfMap> maps_;                              // By pa_task::image.
  Interner<std::tuple<uint64_t, uint64_t, std::string>> pinned_;  // image, address, name
  uint64_t round_ = 1;
  size_t used_bytes_ = 0;
  bool passed_a_limit_ = false;
};

}  // namespace pmuagent

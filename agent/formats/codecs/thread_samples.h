// A profile's samples of one value, thread by thread and in the order of their times. The writers
// for speedscope and the Firefox Profiler start from it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/profile/view/view.h"

namespace pmuagent {

struct ThreadSamples {
  using Path = std::vector<uint32_t>;  // Indexes into `names`, from the root.
  using ByStep = std::map<uint64_t, std::map<Path, uint64_t>>;  // By the time since the start.

  // Without a timeline, all is in one step at time 0.
  static ThreadSamples Of(const Profile& profile, const View& view);

  Interner<std::string> names;
  std::set<uint32_t> in_kernel;                                           // Of those names.
  std::map<std::tuple<uint32_t, uint32_t, std::string>, ByStep> threads;  // By pid, tid and comm.
};

}  // namespace pmuagent

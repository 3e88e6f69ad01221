// Decides whose turn it is under --max-active-groups. It runs on the collecting thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <tuple>
#include <vector>

namespace pmuagent {

// The flexible groups that wait for a turn, ordered by (cpu, virtual time).
class RotationQueue {
 public:
  // A group joins the back of its CPU's line.
  void Add(int cpu, uint32_t group) { waiting_.emplace(cpu, virtual_time_++, group); }
  void Remove(int cpu, uint32_t group);

  // The first `count` groups of a CPU, which then go to the back of its line.
  std::set<uint32_t> TakeTurn(int cpu, size_t count);

 private:
  std::set<std::tuple<int, uint64_t, uint32_t>> waiting_;
  uint64_t virtual_time_ = 0;
};

}  // namespace pmuagent

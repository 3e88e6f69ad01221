// Keeps a long run from holding every binary open. It runs between windows, on the unwinder's
// thread.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace pmuagent {

// Decides when a long run lets go of a binary. One that no window has used for a while is first
// withdrawn from BPF. It is dropped a window later, when no frame can still refer to it.
class IdleFiles {
 public:
  struct Verdict {
    std::vector<uint32_t> withdrawn;
    std::vector<uint32_t> dropped;
  };

  // `held` are the ids that there are, and `used` those in the window that has just closed.
  Verdict Judge(const std::vector<uint32_t>& held, const std::set<uint32_t>& used, uint64_t now_ns);

  // BPF has been told of it again.
  void Revive(uint32_t id) { withdrawn_.erase(id); }

 private:
  std::map<uint32_t, uint64_t> last_used_ns_;
  std::set<uint32_t> withdrawn_;
};

}  // namespace pmuagent

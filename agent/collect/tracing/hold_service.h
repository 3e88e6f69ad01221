// Does for a held thread what it waits for: probes, or the repair of its code. It also counts the
// processes whose probes came late. Any thread may call it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "agent/collect/tracing/code_repair.h"
#include "agent/collect/tracing/held_thread.h"
#include "agent/collect/tracing/probe_set.h"

namespace pmuagent {

class HoldService {
 public:
  // What needs a look at the whole target. A thread of the process sleeps meanwhile.
  struct Looks {
    // Returns whether the process has its probes, and has no other thread that ran without them.
    std::function<bool(uint32_t pid)> probe_sleeper;
    std::function<void(uint32_t pid)> leave_out;
  };
  // The events that have been opened for spinning threads since the last look, by pid.
  using Held = std::multimap<uint32_t, Fd>;

  HoldService(const ProcFs& proc, const BpfObject& bpf, Sandbox& sandbox, const ProbeSet& probes,
              CodeRepair& repair, Looks looks)
      : proc_(proc),
        bpf_(bpf),
        sandbox_(sandbox),
        probes_(probes),
        repair_(repair),
        looks_(std::move(looks)) {}

  void Serve(HeldThread& thread);
  Held TakeHeld();
  // Whether a thread went on before its events were open, so that it may have no breakpoints. The
  // answer covers every event that was open at the time of the call.
  bool TakeLackOfBreakpoints();
  // The process is in the target without probes.
  void NoteLate(uint32_t pid);
  size_t TakeLateCount();

 private:
  void ProbeSpinningThread(HeldThread& thread);
  void ProbeInSleep(HeldThread& thread);
  void RepairHit(TargetReader& reader, HeldThread& thread);
  void TakeProbesFromRewriter(TargetReader& reader, HeldThread& thread);

  const ProcFs& proc_;
  const BpfObject& bpf_;
  Sandbox& sandbox_;
  const ProbeSet& probes_;
  CodeRepair& repair_;
  const Looks looks_;
  std::array<std::mutex, 64> repairs_of_hits_;  // By pid.
  std::shared_mutex opening_;  // Shared from an event's opening until its outcome is noted.
  std::mutex mutex_;           // For those below.
  Held held_;
  bool lacks_breakpoints_ = false;
  std::map<uint32_t, uint64_t> late_;  // When each was first seen so.
};

}  // namespace pmuagent

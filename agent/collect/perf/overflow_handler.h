// What the perf events' side needs of whoever takes their overflows. CounterSet and CpuGroup call
// it on the collecting thread, and kernel/CounterTable implements it with BPF.
#pragma once

#include <cstdint>

#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/collect/perf/period_controller.h"
#include "agent/plan/events/evsel.h"
#include "pmuagent/counters.h"

namespace pmuagent {

class OverflowHandler {
 public:
  virtual ~OverflowHandler() = default;

  virtual absl::Status DescribeEvsel(EvselId id, const pa_evsel& evsel) = 0;
  // Lets it read the counter.
  virtual absl::Status ShareCounter(int cpu, EvselId id, const Fd& event) = 0;
  // It takes the event's overflows for as long as the returned descriptor is open.
  virtual absl::StatusOr<Fd> Attach(EvselId id, const Fd& event) = 0;
  // Starts or stops an event that it counts itself, such as a uprobe.
  virtual void Arm(int cpu, EvselId id, bool armed) = 0;

  // Where the counts have gone so far, as it stands between two overflows.
  virtual pa_counter ReadCounter(int cpu, EvselId id) const = 0;
  virtual void ClearCounter(int cpu, EvselId id) = 0;
  virtual void WaitUntilIdle() const = 0;
  // For --exact: gives the running tasks what they have gained so far.
  virtual void EndTimeSlices(const CpuMap& cpus) = 0;

  // The period in progress is about to be abandoned, though the next may be as long.
  virtual void NoteRestart(int cpu, EvselId id) = 0;
  // Overflows beyond the limit take no stack, and raise the alarm.
  virtual void LimitOverflows(int cpu, EvselId id, const FloodLimit& limit) = 0;
  // Has the alarm raised at the counter's next overflow.
  virtual void AwaitOverflow(int cpu, EvselId id) = 0;
  // Whether the limit is to be read again, or one of the next three has something to say.
  virtual bool TakeAlarm() = 0;
  virtual bool TakeAwaitedOverflow(int cpu, EvselId id) = 0;
  // When the kernel last throttled the counter; 0 if it has not since the last call.
  virtual uint64_t TakeThrottle(int cpu, EvselId id) = 0;
  // In counts a second; 0 if the counter has not flooded since the last call.
  virtual uint64_t TakeFloodRate(int cpu, EvselId id) = 0;
};

}  // namespace pmuagent

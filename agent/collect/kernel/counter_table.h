// BPF's side of the counters: what it knows of each evsel, and where each counter's counts have
// gone. The collecting thread uses it, through CounterSet.
#pragma once

#include "agent/collect/kernel/bpf_object.h"
#include "agent/collect/perf/overflow_handler.h"

namespace pmuagent {

class CounterTable : public OverflowHandler {
 public:
  explicit CounterTable(const BpfObject& bpf)
      : bpf_(bpf), counters_(bpf.Array<pa_counter>("counters")) {}

  absl::Status DescribeEvsel(EvselId id, const pa_evsel& evsel) override;
  absl::Status ShareCounter(int cpu, EvselId id, const Fd& event) override;
  absl::StatusOr<Fd> Attach(EvselId id, const Fd& event) override;
  void Arm(int cpu, EvselId id, bool armed) override { CounterOf(cpu, id).armed = armed; }

  pa_counter ReadCounter(int cpu, EvselId id) const override;
  void ClearCounter(int cpu, EvselId id) override { CounterOf(cpu, id) = {}; }
  void WaitUntilIdle() const override { bpf_.WaitForRunningPrograms(); }
  void EndTimeSlices(const CpuMap& cpus) override;

  void NoteRestart(int cpu, EvselId id) override { CounterOf(cpu, id).period = 0; }
  void LimitOverflows(int cpu, EvselId id, const FloodLimit& limit) override;
  void AwaitOverflow(int cpu, EvselId id) override {
    CounterOf(cpu, id).awaited = PA_OVERFLOW_AWAITED;
  }
  bool TakeAlarm() override;
  bool TakeAwaitedOverflow(int cpu, EvselId id) override;
  uint64_t TakeThrottle(int cpu, EvselId id) override;
  uint64_t TakeFloodRate(int cpu, EvselId id) override;

 private:
  uint32_t SlotOf(int cpu, EvselId id) const;
  pa_counter& CounterOf(int cpu, EvselId id) const { return counters_[SlotOf(cpu, id)]; }

  const BpfObject& bpf_;
  std::span<pa_counter> counters_;
};

}  // namespace pmuagent

#include "agent/collect/kernel/counter_table.h"

#include <atomic>

#include <bpf/bpf.h>

namespace pmuagent {
namespace {

// It is nearly always 0, and then its cache line stays with the CPU that writes it.
uint64_t TakeIfSet(__u64& word) {
  return __atomic_load_n(&word, __ATOMIC_SEQ_CST) == 0
             ? 0
             : __atomic_exchange_n(&word, 0, __ATOMIC_SEQ_CST);
}

}  // namespace

uint32_t CounterTable::SlotOf(int cpu, EvselId id) const {
  return pa_counter_slot(cpu, id, bpf_.settings().evsel_count);
}

absl::Status CounterTable::DescribeEvsel(EvselId id, const pa_evsel& evsel) {
  const int error = bpf_map_update_elem(bpf_.MapFd("evsels"), &id, &evsel, BPF_ANY);
  return error != 0 ? BpfFailure("describe an event", -error) : absl::OkStatus();
}

absl::Status CounterTable::ShareCounter(int cpu, EvselId id, const Fd& event) {
  const uint32_t slot = SlotOf(cpu, id);
  const int fd = event.get();
  const int error = bpf_map_update_elem(bpf_.MapFd("perf_events"), &slot, &fd, BPF_ANY);
  return error != 0 ? BpfFailure("let BPF read a counter", -error) : absl::OkStatus();
}

absl::StatusOr<Fd> CounterTable::Attach(EvselId id, const Fd& event) {
  return bpf_.AttachToEvent("on_overflow", id, event);
}

// The totals add up to `last` only while no BPF program is updating them, so the read is repeated
// until they do.
pa_counter CounterTable::ReadCounter(int cpu, EvselId id) const {
  for (int attempt = 0;; ++attempt) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const pa_counter counter = CounterOf(cpu, id);
    const uint64_t entries = counter.attributed + counter.idle + counter.filtered + counter.lost +
                             counter.pending + counter.unsampled;
    if (counter.last == entries || attempt == 1000) return counter;
    if (attempt >= 100) usleep(20);  // A probe's program may have been preempted.
  }
}

void CounterTable::EndTimeSlices(const CpuMap& cpus) {
  if (bpf_.settings().counts_exactly == 0) return;
  for (const int cpu : cpus) {
    bpf_test_run_opts run{
        .sz = sizeof(run), .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = static_cast<uint32_t>(cpu)};
    bpf_prog_test_run_opts(bpf_.ProgramFd("end_slice_now"), &run);
  }
}

void CounterTable::LimitOverflows(int cpu, EvselId id, const FloodLimit& limit) {
  CounterOf(cpu, id).flood_allowance = limit.at_once;
  CounterOf(cpu, id).flood_interval_ns = kNsPerSecond / limit.per_second;
}

bool CounterTable::TakeAlarm() { return TakeIfSet(bpf_.state().needs_periods) != 0; }

bool CounterTable::TakeAwaitedOverflow(int cpu, EvselId id) {
  __u64& awaited = CounterOf(cpu, id).awaited;
  return __atomic_load_n(&awaited, __ATOMIC_SEQ_CST) == PA_OVERFLOW_HAS_COME &&
         TakeIfSet(awaited) != 0;
}

uint64_t CounterTable::TakeThrottle(int cpu, EvselId id) {
  return TakeIfSet(CounterOf(cpu, id).throttled_ns);
}

uint64_t CounterTable::TakeFloodRate(int cpu, EvselId id) {
  return TakeIfSet(CounterOf(cpu, id).flood_rate) * 1000;
}

}  // namespace pmuagent

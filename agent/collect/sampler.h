#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/shared_memory.h"
#include "agent/base/status.h"
#include "agent/collect/period_controller.h"
#include "agent/collect/sampler_settings.h"
#include "agent/events/evsel.h"
#include "agent/profile/profile.h"
#include "agent/unwind/stack_copy.h"
#include "pmuagent/settings.h"

struct sampler_bpf;
struct ring_buffer;

namespace pmuagent {

// The loaded BPF programs and their maps. Nothing is pinned, so all of it ends with the process.
class Sampler {
 public:
  struct Listener {
    std::function<void(const pa_sample&, const StackCopy&)> on_miss;
    std::function<void(const pa_task&)> on_jit;
    std::function<void(const pa_python_code&)> on_python_code;
  };
  using SumHandler = std::function<void(const pa_sum_key&, const pa_sum&,
                                        std::span<const uint64_t> frames, bool complete)>;

  static absl::StatusOr<std::unique_ptr<Sampler>> Load(const RecordOptions& options,
                                                       const SamplerNeeds& needs);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler();

  // Targets.
  void ListProcess(uint32_t pid);
  void ListThread(uint32_t tid);
  void ListAtItsExec(uint32_t pid);
  void SetTargetCgroup(uint64_t id);
  std::vector<uint32_t> ListedProcesses() const;

  const pa_settings& settings() const;

  // A program stays attached for as long as its descriptor is open.
  absl::StatusOr<Fd> AttachToEvent(const std::string& program, uint64_t cookie, const Fd& event);
  absl::StatusOr<Fd> AttachToRawTracepoint(const std::string& program,
                                           const std::string& tracepoint);

  // Counters.
  absl::Status DescribeEvsel(EvselId id, const pa_evsel& evsel);
  absl::Status ShareCounter(int cpu, EvselId id, const Fd& event);
  absl::Status AssignSyscall(uint32_t number, bool at_exit, EvselId id);
  void Arm(int cpu, EvselId id, bool armed) { CounterOf(cpu, id).armed = armed; }
  void EndTimeSlices(const CpuMap& cpus);
  // As it is between two programs.
  pa_counter ReadCounter(int cpu, EvselId id) const;
  void ClearCounter(int cpu, EvselId id) { CounterOf(cpu, id) = {}; }
  // Overflows beyond the limit take no stack, and raise the alarm.
  void LimitOverflows(int cpu, EvselId id, const FloodLimit& limit) {
    CounterOf(cpu, id).flood_allowance = limit.at_once;
    CounterOf(cpu, id).flood_interval_ns = kNsPerSecond / limit.per_second;
  }
  bool TakeFloodAlarm();
  // In counts a second; 0 if the counter has not flooded since the last call.
  uint64_t TakeFloodRate(int cpu, EvselId id);

  // Waits and calls.
  absl::StatusOr<Fd> IterateWaitingThreads();
  bool StillWaits(const pa_sample& open_wait) const;
  uint64_t waits_without_room() const;
  void TraceCalls(bool on);
  std::span<const pa_traced_function> traced_functions() const {
    return traced_functions_.As<pa_traced_function>();
  }

  // Rules.
  std::optional<pa_file_key> KeyOf(const Fd& file);
  void PublishFile(const pa_file_key& key, const pa_file& file);
  void WithdrawFile(const pa_file_key& key);
  void PublishPythonLayout(uint32_t index, const pa_python_layout& layout);
  void PublishChunk(uint64_t key, const pa_chunk* chunk);
  std::span<uint64_t> rule_arena() const;

  // As the kernel prints it with `%ps`; empty if it will not.
  std::string NameKernelAddress(uint64_t address);

  // Samples.
  int message_fd() const;
  // It stops early rather than starve its caller.
  void ReadMessages(const Listener& listener);
  bool has_messages() const;
  bool wants_drain() const;
  absl::Status Drain(const SumHandler& on_sum);
  AgentCounts Counts() const;
  uint64_t BusyNs() const;
  void WaitForRunningPrograms() const;
  // BPF will describe each Python function again.
  void ForgetAnnouncements();

 private:
  Sampler() = default;
  absl::Status Configure(const RecordOptions& options, const SamplerNeeds& needs);
  void SizeMaps();
  int ProgramFd(const std::string& name) const;
  pa_counter& CounterOf(int cpu, EvselId id) const;
  absl::Status MapArrays();
  absl::Status Start();

  static int OnMessage(void* self, void* data, size_t size);

  sampler_bpf* bpf_ = nullptr;
  ring_buffer* messages_ = nullptr;
  uint32_t cpu_count_ = 0;
  SharedMemory announcements_, workers_, traced_functions_, counters_, listed_processes_,
      listed_threads_, rule_arena_;
  std::array<SharedMemory, 2> stack_words_;

  const Listener* listener_ = nullptr;
  uint64_t reading_until_ns_ = 0;
};

}  // namespace pmuagent

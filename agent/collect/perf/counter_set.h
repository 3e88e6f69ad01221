// Owns all of a recording's perf events. It runs on the collecting thread.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "agent/collect/perf/cpu_group.h"
#include "agent/collect/perf/rotation.h"
#include "agent/collect/perf/side_band.h"
#include "agent/plan/events/machine.h"
#include "agent/profile/model/scaling.h"

namespace pmuagent {

// Every group on each of its CPUs, through rotation and hotplug.
class CounterSet {
 public:
  CounterSet(const Machine& machine, const std::vector<Group>& groups,
             const CounterOptions& options, OverflowHandler& handler, SideBand& side_band)
      : machine_(machine),
        groups_(groups),
        options_(options),
        handler_(handler),
        side_band_(side_band) {}

  absl::Status Open();
  void Start();
  // Also ends the time slices that are running.
  void Stop();

  bool rotates() const { return rotates_; }
  void Rotate();
  void PaceSoftware();
  uint64_t next_hardware_pacing_ns() const {
    return samples_hardware_ ? watch_.next_look_ns() : UINT64_MAX;
  }
  void PaceHardware();
  // Does what BPF has asked for, if it has: see CpuGroup::KeepCounting.
  void AnswerAlarm();
  // Linux 6.10 to 6.15 do not restart a throttled sibling at the next tick, so this has to.
  void RestartThrottled() { KeepCounting(true); }
  const LimitWatch& watch() const { return watch_; }

  // Closes what CPUs that went offline have left behind, and opens on those that have come.
  absl::Status FollowHotplug();

  // Follows a change of the options' sampling.
  absl::Status Resample();

  // Fills in the events' books, coverage and status, for the time since the last call.
  struct Corrections {
    Scaling scaling;
    std::map<EvselId, uint64_t> exact_lost;  // With --exact, what went to no process.
  };
  Corrections ReadBooks(std::vector<Event>& events);

 private:
  using Key = std::pair<int, uint32_t>;  // A CPU and an index into `groups_`.

  absl::Status DescribeToBpf(const Group& group);
  absl::Status OpenOn(int cpu, uint32_t index);
  void StartOn(int cpu, uint64_t missed_ns);
  void RotateOn(int cpu);
  void CloseOn(int cpu, uint64_t until_ns);
  bool TakesTurns(uint32_t index) const;
  void KeepCounting(bool restarts_all);
  void ReadBooksOfMember(uint32_t index, size_t member,
                         const std::map<int, CpuGroup::Window>& windows,
                         const ThrottleEffects& throttles, Event& event, Corrections& corrections);

  const Machine& machine_;
  const std::vector<Group>& groups_;
  const CounterOptions& options_;
  OverflowHandler& handler_;
  SideBand& side_band_;
  std::map<Key, CpuGroup> open_;
  RotationQueue queue_;
  bool rotates_ = false;
  bool samples_hardware_ = false;
  LimitWatch watch_;
  uint64_t software_paced_ns_ = 0;
  uint64_t stopped_ns_ = 0;
  uint64_t looked_ns_ = 0;  // For CPUs that came or went.
};

}  // namespace pmuagent

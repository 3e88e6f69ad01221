#include "agent/collect/perf/period_ladder.h"

#include <sys/ioctl.h>

#include <algorithm>

namespace pmuagent {

constexpr double kMostTimesTheFrequency = 4;

bool HasLadder(const Group& group, const Evsel& member, const Sampling& usual) {
  // Each copy of a breakpoint would take one of the few debug registers.
  return RoleOf(group, member) == Role::kSamples && IsPacedInBpf(member, usual) &&
         member.type != PERF_TYPE_BREAKPOINT;
}

PeriodLadder::PeriodLadder(uint64_t frequency, uint64_t now_ns)
    : frequency_(static_cast<double>(frequency)), stepped_ns_(now_ns), looked_ns_(now_ns) {}

void PeriodLadder::NoteSample(uint32_t cpu, uint64_t period, uint64_t time_ns) {
  if (period != this->period()) return;
  Cpu& state = cpus_[cpu];
  if (state.batch.samples++ == 0) state.batch.first_ns = time_ns;
  state.batch.last_ns = time_ns;
  ++state.samples;
  ++state.excess;
}

// Returns the lowest rung, from this one up, that suits the rate within the batch.
size_t PeriodLadder::RungFor(const Batch& batch) const {
  constexpr uint64_t kFewestSamplesForARate = 8;
  if (batch.samples < kFewestSamplesForARate) return rung_;
  const double allowed = kMostTimesTheFrequency * frequency_ *
                         static_cast<double>(batch.last_ns - batch.first_ns) / 1e9;
  const uint64_t count = (batch.samples - 1) * period();
  size_t rung = rung_;
  while (rung + 1 < kRungPeriods.size() &&
         static_cast<double>(count) > allowed * static_cast<double>(kRungPeriods[rung]))
    ++rung;
  return rung;
}

void PeriodLadder::Step(uint64_t now_ns, bool has_lost_samples) {
  constexpr double kSamplesInABurst = 256;
  // A thread takes the rest of its last period with it, so short threads need a shorter one.
  constexpr double kSamplesForAnExit = 64;
  constexpr double kMostSamplesForExits = 4000;  // A second.
  // The rung below gives about 16 times the samples, and should have room to spare.
  constexpr double kGrowthWithRoom = 22;

  const double seconds = static_cast<double>(now_ns - std::exchange(stepped_ns_, now_ns)) / 1e9;
  const double allowed = kMostTimesTheFrequency * frequency_ * seconds +
                         std::min(kSamplesForAnExit * static_cast<double>(std::exchange(exits_, 0)),
                                  kMostSamplesForExits * seconds);
  allowance_ += allowed;
  size_t wanted = rung_;
  bool is_too_slow = true;
  for (auto& [number, cpu] : cpus_) {
    cpu.excess = std::max(0.0, cpu.excess - allowed);
    if (cpu.excess > kSamplesInABurst) wanted = std::max(wanted, rung_ + 1);
    // Each rung on the way would lose samples too, for as long as the agent waits for a CPU.
    if (has_lost_samples) wanted = std::max(wanted, RungFor(cpu.batch));
    cpu.batch = {};
    is_too_slow &= kGrowthWithRoom * static_cast<double>(cpu.samples) < allowance_;
  }
  const bool is_look_due = now_ns - looked_ns_ >= kNsPerSecond;
  if (wanted == rung_ && is_too_slow && is_look_due && rung_ > 0) --wanted;
  wanted = std::min(wanted, kRungPeriods.size() - 1);
  const bool has_moved = std::exchange(rung_, wanted) != wanted;
  if (has_moved) cpus_.clear();
  if (has_moved || is_look_due) BeginLook(now_ns);
  // A child that was forked during a switch may have missed it, so each is made twice.
  if (std::exchange(has_just_moved_, has_moved) || has_moved) SwitchRungs();
}

void PeriodLadder::BeginLook(uint64_t now_ns) {
  looked_ns_ = now_ns;
  allowance_ = 0;
  for (auto& [number, cpu] : cpus_) cpu.samples = 0;
}

// The old rung stops first, so that nothing is sampled twice.
void PeriodLadder::SwitchRungs() const {
  for (const std::vector<Fd>* rungs : counters_) {
    for (size_t rung = 0; rung < rungs->size(); ++rung) {
      if (rung != rung_) ioctl((*rungs)[rung].get(), PERF_EVENT_IOC_DISABLE, 0);
    }
    ioctl((*rungs)[rung_].get(), PERF_EVENT_IOC_ENABLE, 0);
  }
}

}  // namespace pmuagent

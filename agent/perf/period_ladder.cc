#include "agent/perf/period_ladder.h"

#include <sys/ioctl.h>

#include <algorithm>

namespace pmuagent {

bool HasLadder(const Group& group, const Evsel& member, const Sampling& usual) {
  // Each copy of a breakpoint would take one of the few debug registers.
  return RoleOf(group, member) == Role::kSamples && IsPacedInBpf(member, usual) &&
         member.type != PERF_TYPE_BREAKPOINT;
}

PeriodLadder::PeriodLadder(uint64_t frequency, uint64_t now_ns)
    : frequency_(static_cast<double>(frequency)), stepped_ns_(now_ns), looked_ns_(now_ns) {}

void PeriodLadder::NoteSample(uint32_t cpu, uint64_t period, bool follows_a_loss) {
  if (period != this->period()) return;
  // An earlier loss may be the work of the rung before.
  constexpr uint64_t kSamplesBeforeALossCounts = 16;
  Cpu& state = cpus_[cpu];
  fills_a_ring_ |= follows_a_loss && state.samples >= kSamplesBeforeALossCounts;
  ++state.samples;
  ++state.excess;
}

void PeriodLadder::Step(uint64_t now_ns) {
  constexpr double kMostTimesTheFrequency = 4;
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
  bool is_too_fast = std::exchange(fills_a_ring_, false);
  bool is_too_slow = true;
  for (auto& [number, cpu] : cpus_) {
    cpu.excess = std::max(0.0, cpu.excess - allowed);
    is_too_fast |= cpu.excess > kSamplesInABurst;
    is_too_slow &= kGrowthWithRoom * static_cast<double>(cpu.samples) < allowance_;
  }
  const size_t before = rung_;
  const bool is_look_due = now_ns - looked_ns_ >= kNsPerSecond;
  if (is_too_fast && rung_ + 1 < kRungPeriods.size()) ++rung_;
  if (!is_too_fast && is_too_slow && is_look_due && rung_ > 0) --rung_;
  const bool has_moved = rung_ != before;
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

// Keeps the daemon within --max-overhead. The main thread asks it once a second.
#pragma once

#include <cstdint>

namespace pmuagent {

// Chooses how many times less often to sample, so that the agent keeps within a share of the CPU.
// Unused allowance is saved for half a minute, so that the work at a window's end passes. It
// begins with half of that, for loading the first rules.
class Governor {
 public:
  // `allowance` is in CPUs.
  Governor(double allowance, uint32_t most_slowdown)
      : allowance_(allowance), most_slowdown_(most_slowdown), saved_s_(15 * allowance) {}

  // Takes the time that has passed and the CPU time spent in it, and returns the slowdown.
  uint32_t Update(double elapsed_s, double spent_s);

 private:
  const double allowance_;
  const uint32_t most_slowdown_;
  uint32_t slowdown_ = 1;
  double saved_s_;
  double span_s_ = 0;        // Since the last decision,
  double span_spent_s_ = 0;  // and what was spent in that time.
};

}  // namespace pmuagent

#include "agent/fleet/governor.h"

#include <algorithm>
#include <cmath>

namespace pmuagent {

uint32_t Governor::Update(double elapsed_s, double spent_s) {
  constexpr double kHorizonS = 30;
  constexpr double kLargestStep = 16;
  saved_s_ = std::min(saved_s_ + allowance_ * elapsed_s - spent_s, allowance_ * kHorizonS);
  span_s_ += elapsed_s;
  span_spent_s_ += spent_s;
  const double load = span_spent_s_ / (allowance_ * span_s_);
  if (saved_s_ < 0 && span_s_ >= 1) {
    slowdown_ = std::min<double>(most_slowdown_,
                                 slowdown_ * std::clamp(std::ceil(1.25 * load), 2.0, kLargestStep));
    saved_s_ = allowance_;
  } else if (span_s_ < kHorizonS) {
    return slowdown_;
  } else if (load < 0.4) {
    slowdown_ = (slowdown_ + 1) / 2;
  }
  span_s_ = span_spent_s_ = 0;
  return slowdown_;
}

}  // namespace pmuagent

#include "agent/profile/analysis/slower_machine.h"

#include <cmath>

#include "agent/profile/analysis/comparison.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// A busy sibling thread slows some code by up to this much more than other code.
constexpr double kMostUnevenSlowdown = 1.3;

struct Estimate {
  double value = 0;
  double variance = 0;
};

// A function's counts at each of its instructions.
using Instructions = std::map<uint64_t, Estimate>;

struct GrownFunction {
  Estimate base;
  Estimate now;
  double least_factor = 0;  // Its work has surely grown by this much.
};

std::map<std::string, Instructions> FunctionsOf(const Profile& profile,
                                                const std::vector<EvselId>& ids, double exposure) {
  std::map<uint32_t, Weight> by_leaf;
  for (const Sample& sample : profile.samples) {
    const PackedList& locations = profile.stacks[sample.stack].locations;
    if (!locations.empty() && std::ranges::count(ids, sample.evsel) != 0)
      by_leaf[locations[locations.size() - 1]] += sample.weight;
  }
  std::map<std::string, Instructions> functions;
  for (const auto& [leaf, weight] : by_leaf) {
    const Location& location = profile.locations[leaf];
    Estimate& at = functions[FunctionName(profile, location)][location.address];
    const double value = static_cast<double>(weight.value) / exposure;
    at.value += value;
    // Folded stacks do not count their samples, but often are just that.
    at.variance += value * value /
                   static_cast<double>(
                       std::max<uint64_t>(1, weight.samples != 0 ? weight.samples : weight.value));
  }
  return functions;
}

Estimate SumWithoutHottest(const Instructions& instructions, size_t count) {
  std::multimap<double, double, std::greater<>> hottest;
  for (const auto& [address, at] : instructions) hottest.emplace(at.value, at.variance);
  Estimate sum;
  size_t rank = 0;
  for (const auto& [value, variance] : hottest) {
    if (rank++ >= count) sum = {sum.value + value, sum.variance + variance};
  }
  return sum;
}

double AtLeast(const Estimate& estimate) {
  return std::max(0.0, estimate.value - kNoiseDeviations * std::sqrt(estimate.variance));
}

// The least that now over base can be, given the errors of sampling.
double LeastFactor(const Estimate& base, const Estimate& now) {
  if (!(now.value > 0 && base.value > 0)) return 0;
  const double squared_error =
      now.variance / std::pow(now.value, 2) + base.variance / std::pow(base.value, 2);
  return now.value / base.value * std::exp(-kNoiseDeviations * std::sqrt(squared_error));
}

GrownFunction CompareFunction(const Instructions& base, const Instructions& now) {
  GrownFunction function{SumWithoutHottest(base, 0), SumWithoutHottest(now, 0)};
  const double factor = LeastFactor(function.base, function.now);
  const bool has_addresses = !base.empty() && base.rbegin()->first != 0;
  const size_t hot = has_addresses ? std::max<size_t>(1, std::min(base.size(), now.size()) / 3) : 0;
  const double of_rest = LeastFactor(SumWithoutHottest(base, hot), SumWithoutHottest(now, hot));
  function.least_factor = std::max(std::min(factor, of_rest), factor / kMostSlowdown);
  return function;
}

// The machine has slowed down as much as the quarter of the program that has changed least.
double SlowdownOfSteadiest(const std::vector<GrownFunction>& functions, double base_total) {
  std::multimap<double, double> base_by_factor;
  for (const GrownFunction& function : functions) {
    if (function.base.value > 0)
      base_by_factor.emplace(function.now.value / function.base.value, function.base.value);
  }
  double covered = 0;
  for (const auto& [factor, base] : base_by_factor) {
    if ((covered += base) >= base_total / 4) return std::max(factor, 1.0);
  }
  return 1;
}

}  // namespace

Growth FindGrowth(const Profile& base, const Profile& now, const std::vector<EvselId>& ids) {
  const Exposure exposure = ExposureOf(base, now, ids.front());
  std::map<std::string, Instructions> before = FunctionsOf(base, ids, exposure.base);
  std::map<std::string, Instructions> after = FunctionsOf(now, ids, exposure.now);
  for (const auto& [name, instructions] : before) after.try_emplace(name);
  std::vector<GrownFunction> functions;
  double base_total = 0;
  double now_total = 0;
  for (const auto& [name, instructions] : after) {
    const GrownFunction& function =
        functions.emplace_back(CompareFunction(before[name], instructions));
    base_total += function.base.value;
    now_total += function.now.value;
  }
  if (!(base_total > 0 && now_total > 0)) return {};
  const auto beyond = [&](double slowdown) {
    double excess = 0;
    double renamed = 0;
    for (const auto& [old, current, factor] : functions) {
      excess += old.value * std::max(0.0, factor - slowdown);
      // A new function may be one that has gone, under another name.
      if (old.value == 0) renamed += AtLeast(current);
      if (current.value == 0) renamed -= kMostSlowdown * AtLeast(old);
    }
    return std::max(excess + std::max(renamed, 0.0), now_total - kMostSlowdown * base_total) /
           base_total;
  };
  double gained = 0;
  for (const auto& [old, current, factor] : functions)
    gained += old.value * std::max(0.0, LeastFactor(old, current) - 1);
  return {gained / std::min(base_total, now_total), beyond(1),
          beyond(kMostUnevenSlowdown * SlowdownOfSteadiest(functions, base_total))};
}

}  // namespace pmuagent

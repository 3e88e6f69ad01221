#include "agent/profile/analysis/unusual_stretches.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include <absl/container/flat_hash_map.h>

#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

using Series = std::vector<double>;  // A value for each step.

double MedianOf(Series values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

class StretchFinder {
 public:
  StretchFinder(const Event& event, uint64_t step_ns, double total, double sample_weight,
                std::vector<UnusualStretch>& found)
      : event_(event),
        step_ns_(step_ns),
        total_(total),
        sample_weight_(sample_weight),
        found_(found) {}

  // A step scores by how much further from the median it is than three deviations. The median
  // absolute deviation gives those, since the unusual steps themselves hardly move it.
  void Search(const Series& values, const std::string& function) {
    constexpr double kDeviationsPerMedianDeviation = 1.48;
    const double usual = MedianOf(values);
    Series distances;
    for (const double value : values) distances.push_back(std::abs(value - usual));
    const double deviation =
        std::max(kDeviationsPerMedianDeviation * MedianOf(distances), sample_weight_);
    for (const double sign : {1, -1}) {
      // A function that pauses gives way to another, or leaves a dip in the total.
      if (sign < 0 && !function.empty()) continue;
      const auto score = [&](size_t step) { return sign * (values[step] - usual) / deviation - 3; };
      // The first and the last step are not whole.
      for (size_t step = 1; step + 1 < values.size();) {
        const size_t first = step;
        double sum = 0;
        for (; step + 1 < values.size() && score(step) > 0; ++step) sum += score(step);
        if (sum >= kLeastScore) Add(values, first, step, usual, function);
        ++step;
      }
    }
  }

 private:
  static constexpr double kLeastScore = 5;

  void Add(const Series& values, size_t first, size_t end, double usual,
           const std::string& function) {
    constexpr double kLeastPartOfAStep = 0.25;
    const auto count = static_cast<double>(end - first);
    const double value = std::accumulate(&values[first], &values[end], 0.0);
    const double difference = std::abs(value - usual * count);
    // Among many threads, what one of them does still matters.
    const double average = total_ / static_cast<double>(values.size());
    const double step = event_.unit == "ns" ? std::min<double>(average, step_ns_) : average;
    if (difference / count < kLeastPartOfAStep * step) return;
    found_.push_back({{first * step_ns_, end * step_ns_},
                      &event_,
                      function,
                      value,
                      usual * count,
                      difference / total_,
                      value / std::accumulate(values.begin(), values.end(), 0.0)});
  }

  const Event& event_;
  const uint64_t step_ns_;
  const double total_;
  const double sample_weight_;
  std::vector<UnusualStretch>& found_;
};

void FindStretchesOf(const Event& event, const Profile& profile, const Steps& steps,
                     const Interner<std::string>& functions,
                     const std::vector<uint32_t>& function_of_location,
                     std::vector<UnusualStretch>& found) {
  constexpr size_t kMostFunctions = 200;
  Series all(steps.count());
  Weight total;
  absl::flat_hash_map<uint32_t, absl::flat_hash_map<size_t, double>> by_function;
  for (const Sample& sample : profile.samples) {
    if (sample.evsel != event.id) continue;
    const auto value = static_cast<double>(sample.weight.value);
    total += sample.weight;
    all[steps.Of(sample)] += value;
    // A slow call spreads over many leaves, so its callers are looked at too.
    std::vector<uint32_t> on_stack;
    for (const uint32_t location : profile.stacks[sample.stack].locations) {
      if (!profile.locations[location].in_kernel)
        on_stack.push_back(function_of_location[location]);
    }
    std::ranges::sort(on_stack);
    on_stack.erase(std::unique(on_stack.begin(), on_stack.end()), on_stack.end());
    for (const uint32_t function : on_stack) by_function[function][steps.Of(sample)] += value;
  }
  if (total.value == 0) return;
  // Waits are measured, and only the short ones are sampled.
  const double sample_weight =
      event.meaning == Meaning::kWait
          ? static_cast<double>(steps.step_ns()) / 20
          : static_cast<double>(total.value) / std::max<double>(total.samples, 1);
  StretchFinder finder(event, steps.step_ns(), static_cast<double>(total.value), sample_weight,
                       found);
  finder.Search(all, "");
  std::multimap<double, uint32_t, std::greater<>> by_peak;
  for (const auto& [function, values] : by_function) {
    double peak = 0;
    for (const auto& [step, value] : values) peak = std::max(peak, value);
    by_peak.emplace(peak, function);
  }
  size_t room = kMostFunctions;
  for (auto entry = by_peak.begin(); entry != by_peak.end() && room-- > 0; ++entry) {
    Series values(steps.count());
    for (const auto& [step, value] : by_function[entry->second]) values[step] = value;
    finder.Search(values, functions[entry->second]);
  }
}

// By function, the least depth at which a stack has it.
std::map<std::string, size_t> DepthsOf(const Profile& profile,
                                       const Interner<std::string>& functions,
                                       const std::vector<uint32_t>& function_of_location) {
  std::vector<size_t> least(functions.size(), SIZE_MAX - 1);
  for (const Stack& stack : profile.stacks) {
    size_t depth = stack.complete() ? 0 : SIZE_MAX / 2;
    for (const uint32_t location : stack.locations) {
      size_t& known = least[function_of_location[location]];
      known = std::min(known, depth++);
    }
  }
  std::map<std::string, size_t> depths;
  for (uint32_t index = 0; index < least.size(); ++index) depths[functions[index]] = least[index];
  return depths;
}

bool Overlap(const UnusualStretch& one, const UnusualStretch& other) {
  return one.event == other.event && one.stretch.from_ns < other.stretch.to_ns &&
         other.stretch.from_ns < one.stretch.to_ns;
}

// Of the functions that account for most of a stretch, main also runs at all other times. The one
// that does so least tells the cause, and of several such the outermost that has a name.
const UnusualStretch& BestExplanationOf(const UnusualStretch& stretch,
                                        const std::vector<UnusualStretch>& found,
                                        const std::map<std::string, size_t>& depths,
                                        const std::set<std::string>& unnamed) {
  constexpr double kLeastPart = 0.75;
  const auto rank = [&](const UnusualStretch& one) {
    return std::tuple(std::round(4 * std::log2(one.share_of_own_total)),
                      !unnamed.contains(one.function),
                      one.function.empty() ? SIZE_MAX : SIZE_MAX - 1 - depths.at(one.function));
  };
  const UnusualStretch* best = &stretch;
  for (const UnusualStretch& other : found) {
    if (Overlap(stretch, other) && other.weight >= kLeastPart * stretch.weight &&
        rank(other) > rank(*best))
      best = &other;
  }
  return *best;
}

}  // namespace

std::vector<UnusualStretch> FindUnusualStretches(const Profile& profile,
                                                 const std::vector<const Event*>& events) {
  constexpr size_t kMostSteps = 20'000;
  constexpr size_t kMostStretches = 5;
  // The gaps between merged profiles are no stalls, and --from counts from the start of each.
  if (profile.parts > 1) return {};
  const Steps steps(profile, kMostSteps);
  Interner<std::string> functions;
  std::vector<uint32_t> function_of_location;
  function_of_location.reserve(profile.locations.size());
  std::set<std::string> unnamed;
  for (const Location& location : profile.locations) {
    const std::string name = FunctionName(profile, location);
    function_of_location.push_back(functions.Intern(name));
    if (location.calls.front().function.empty()) unnamed.insert(name);
  }
  std::vector<UnusualStretch> found;
  for (const Event* event : events)
    FindStretchesOf(*event, profile, steps, functions, function_of_location, found);

  const std::map<std::string, size_t> depths = DepthsOf(profile, functions, function_of_location);
  std::ranges::sort(found, std::greater<>(), [](const UnusualStretch& one) {
    return std::pair(one.weight, StringView(one.function));
  });
  std::vector<UnusualStretch> chosen;
  for (const UnusualStretch& one : found) {
    if (chosen.size() < kMostStretches &&
        std::ranges::none_of(chosen, std::bind_front(Overlap, one)))
      chosen.push_back(BestExplanationOf(one, found, depths, unnamed));
  }
  std::ranges::stable_sort(chosen, {}, [](const auto& one) { return one.stretch.from_ns; });
  return chosen;
}

}  // namespace pmuagent

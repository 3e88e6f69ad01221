#include "agent/profile/gate.h"

#include <cmath>
#include <numeric>

namespace pmuagent {
namespace {

constexpr double kGateDeviations = 2;

// Close to the 97.5th percentile of Student's t distribution.
double StudentsT(double degrees_of_freedom) {
  return 1.96 + 2.6 / degrees_of_freedom + 8 / std::pow(degrees_of_freedom, 3);
}

// Runs differ for more reasons than sampling. Returns 0 if there are too few to tell by how much.
double NoiseBetweenRuns(const Profile& now, const View& view,
                        const std::array<const std::vector<PartTotals>*, 2>& sides) {
  double squares = 0;
  double degrees_of_freedom = 0;
  double variance_of_means = 0;
  for (const std::vector<PartTotals>* parts : sides) {
    std::vector<double> values;
    for (const PartTotals& part : *parts) {
      double value = 0;
      for (const EvselId id : view.value.ids) {
        const auto entry = part.values.find(now.FindEvent(id)->name);
        if (entry != part.values.end()) value += static_cast<double>(entry->second);
      }
      const bool is_rate = !now.is_compared_per_run && part.duration_ns != 0;
      values.push_back(is_rate ? value / static_cast<double>(part.duration_ns) : value);
    }
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    if (!(mean > 0)) return 0;
    for (const double value : values) squares += std::pow(value / mean - 1, 2);
    degrees_of_freedom += count - 1;
    variance_of_means += 1 / count;
  }
  if (degrees_of_freedom < 2) return 0;
  return StudentsT(degrees_of_freedom) *
         std::sqrt(squares / degrees_of_freedom * variance_of_means);
}

class Gate {
 public:
  Gate(const Profile& now, const View& view) : view_(view), comparison_(Compare(now, view)) {
    for (const SharedMetric& metric : SharedMetrics(*view.base, MetricColumnsOf(now))) {
      if (metric.now.metric().name == view.value.metric) metric_ = metric;
    }
  }

  const Comparison& comparison() const { return comparison_; }
  bool is_of_metric() const { return metric_.has_value(); }

  Change ChangeIn(const ComparedRow& row) const {
    if (metric_) return metric_->ChangeIn(row.base.self, row.now.self);
    Change sum{0, 0, Verdict::kNoise};
    for (const EvselId id : view_.value.ids) {
      const Change one = comparison_.comparer.OfRate(id, row.base.self, row.now.self);
      sum = {sum.base.value_or(0) + one.base.value_or(0), sum.now.value_or(0) + one.now.value_or(0),
             one.verdict == Verdict::kNoise ? sum.verdict : one.verdict};
    }
    return sum;
  }

  double Worsening(const Change& change) const {
    const double sign = metric_ && metric_->now.metric().higher_is_better ? -1 : 1;
    return change.base && change.now ? sign * (*change.now - *change.base) : 0;
  }

  // The standard error of the total's change, as a share of the base.
  std::optional<double> SamplingError(double base_value) const {
    const ComparedRow& total = comparison_.total;
    if (metric_) {
      return std::hypot(metric_->base.In(total.base.self).margin,
                        metric_->now.In(total.now.self).margin) /
             kDeviationsInMargin / std::abs(base_value);
    }
    // Every wait and every allocation is in the total, whether it got a stack or not.
    const Event& event = *view_.base->FindEvent(view_.value.ids.front());
    if (event.meaning == Meaning::kWait || event.pmu == kAllocatorPmu) return 0;
    double variance = 0;
    for (const Columns* side : {&total.base.self, &total.now.self}) {
      Weight sum;
      for (const EvselId id : view_.value.ids) sum += (*side)[id];
      if (sum.value != 0 && sum.samples == 0) return std::nullopt;
      // With a sample for each count there is no error.
      if (sum.samples < sum.value) variance += 1 / static_cast<double>(sum.samples);
    }
    return std::sqrt(variance);
  }

 private:
  const View& view_;
  const Comparison comparison_;
  std::optional<SharedMetric> metric_;
};

}  // namespace

PartTotals TotalsOfPart(const Profile& part) {
  const Columns counts = TargetCounts(part);
  PartTotals totals{.duration_ns = part.duration_ns};
  for (const Event& event : part.events) totals.values[event.name] = counts[event.id].value;
  return totals;
}

absl::StatusOr<GateVerdict> JudgeAgainstBase(const Profile& now, const View& view, double limit,
                                             const std::vector<PartTotals>& base_parts,
                                             const std::vector<PartTotals>& parts) {
  constexpr size_t kMostCulprits = 5;
  constexpr double kLeastPartOfTheChange = 0.05;
  const Gate gate(now, view);
  GateVerdict verdict{.total = gate.ChangeIn(gate.comparison().total)};
  const double base_value = verdict.total.base.value_or(0);
  if (base_value == 0 || !verdict.total.now) {
    return UsageError("--fail-above cannot judge ",
                      gate.is_of_metric() ? view.value.metric : view.value.name, ", because ",
                      base_value == 0 ? "the base" : "the profile",
                      " has none of it; check the filters, or choose another --value");
  }
  verdict.worsening = gate.Worsening(verdict.total) / std::abs(base_value);
  const std::optional<double> error = gate.SamplingError(base_value);
  const double between_runs =
      gate.is_of_metric() ? 0 : NoiseBetweenRuns(now, view, {&base_parts, &parts});
  verdict.noise = std::max(kGateDeviations * error.value_or(0), between_runs);
  verdict.knows_noise = error || between_runs != 0;
  verdict.fails = verdict.worsening > std::max(limit, verdict.noise);

  std::multimap<std::pair<bool, double>, GateVerdict::Culprit, std::greater<>> worst;
  for (const ComparedRow& row : gate.comparison().rows) {
    const Change change = gate.ChangeIn(row);
    if (gate.Worsening(change) > kLeastPartOfTheChange * std::abs(gate.Worsening(verdict.total)))
      worst.insert(
          {{change.verdict != Verdict::kNoise, gate.Worsening(change)}, {row.now.labels, change}});
  }
  // A row whose change is noise is named only if there is no other.
  for (const auto& [rank, culprit] : worst) {
    if (verdict.culprits.size() < kMostCulprits && rank.first == worst.begin()->first.first)
      verdict.culprits.push_back(culprit);
  }
  return verdict;
}

}  // namespace pmuagent

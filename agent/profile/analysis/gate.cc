#include "agent/profile/analysis/gate.h"

#include <re2/re2.h>

#include <cmath>

#include "agent/profile/analysis/slower_machine.h"

namespace pmuagent {
namespace {

constexpr double kGateDeviations = 2;
// So many runs that follow each other may all fall into one slow spell of the memory.
constexpr double kRunsInASpell = 5;
// A pass says that the value is not worse by this much more than the limit.
constexpr double kLargestMiss = 0.15;

// Close to the 97.5th percentile of Student's t distribution.
double StudentsT(double degrees_of_freedom) {
  return 1.96 + 2.6 / degrees_of_freedom + 8 / std::pow(degrees_of_freedom, 3);
}

// Work is counted the same on a slow machine. Time, misses and the scheduler's doings are not.
bool DependsOnMachine(const Event& event) {
  static const RE2 of_work(
      R"((^|/)((page-|minor-)?faults|branches|branch-instructions)\b|_objects)");
  if (event.meaning != Meaning::kOther) return event.meaning != Meaning::kInstructions;
  if (event.pmu == "tracepoint") return !event.name.starts_with("syscalls:");
  return event.pmu != kAllocatorPmu && event.pmu != "uprobe" && event.unit != "bytes" &&
         !RE2::PartialMatch(event.name, of_work);
}

class Gate {
 public:
  Gate(const Profile& now, const View& view)
      : now_(now), view_(view), comparison_(Compare(now, view)) {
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

  bool depends_on_machine() const {
    const std::set<EvselId> ids = metric_
                                      ? metric_->now.metric().expression.Events()
                                      : std::set(view_.value.ids.begin(), view_.value.ids.end());
    return std::ranges::any_of(ids,
                               [&](EvselId id) { return DependsOnMachine(*now_.FindEvent(id)); });
  }

  // Runs differ for more reasons than sampling. Returns nothing if there are too few to tell by how
  // much. The runs of -r follow each other, so `runs_as_one` of them say no more than one does.
  std::optional<double> NoiseBetweenRuns(const std::vector<RunTotals>& base_runs,
                                         const std::vector<RunTotals>& runs,
                                         double runs_as_one) const {
    double squares = 0;
    double degrees_of_freedom = 0;
    double variance_of_means = 0;
    for (const bool is_base : {true, false}) {
      const std::vector<RunTotals>& all = is_base ? base_runs : runs;
      const Spread side = SpreadOf(all, is_base);
      const auto count = static_cast<double>(side.values.size());
      if (!(side.mean > 0)) return std::nullopt;
      squares += std::pow(side.deviation / side.mean, 2) * (count - 1);
      degrees_of_freedom += count - 1;
      variance_of_means += std::min(1.0, (all.front().is_repeat ? runs_as_one : 1) / count);
    }
    if (degrees_of_freedom < 2) return std::nullopt;
    return StudentsT(degrees_of_freedom) *
           std::sqrt(squares / degrees_of_freedom * variance_of_means);
  }

  Growth GrowthOf(const Change& total, double worsening) const {
    if (metric_) {
      const double factor = total.now.value_or(0) / total.base.value_or(1);
      const double sure = std::max(factor, 1 / factor) > kMostSlowdown ? worsening : 0;
      return {sure, sure, sure};
    }
    const Growth growth = FindGrowth(*view_.base, now_, view_.value.ids);
    const double of_instructions = GrowthOfInstructions(worsening);
    return {growth.of_functions, std::max(growth.beyond_memory, of_instructions),
            std::max(growth.beyond_any_machine, of_instructions)};
  }

 private:
  Spread SpreadOf(const std::vector<RunTotals>& runs, bool is_base) const {
    std::vector<double> values;
    for (const RunTotals& run : runs) {
      Columns counts;
      for (const Event& event : now_.events) {
        if (run.weights.contains(event.name)) counts.Add(event.id, run.weights.at(event.name));
      }
      if (metric_) {
        if (const auto value = (is_base ? metric_->base : metric_->now).In(counts).value)
          values.push_back(*value);
        continue;
      }
      const bool is_rate = !now_.is_compared_per_run && run.duration_ns != 0;
      values.push_back(static_cast<double>(counts.ValueOf(view_.value.ids)) /
                       static_cast<double>(is_rate ? run.duration_ns : 1));
    }
    return Spread::Of(std::move(values));
  }

  // No machine makes a program run more instructions. They account for no more than `worsening`.
  double GrowthOfInstructions(double worsening) const {
    const auto event = std::ranges::find(now_.events, Meaning::kInstructions, &Event::meaning);
    if (event == now_.events.end() || !now_.is_compared_per_run) return 0;
    const ComparedRow& total = comparison_.total;
    const Change change = comparison_.comparer.OfRate(event->id, total.base.self, total.now.self);
    if (change.verdict != Verdict::kChange || !(change.base > 0)) return 0;
    return std::min(worsening, change.now.value_or(0) / change.base.value_or(1) - 1);
  }

  const Profile& now_;
  const View& view_;
  const Comparison comparison_;
  std::optional<SharedMetric> metric_;
};

}  // namespace

absl::StatusOr<GateVerdict> JudgeAgainstBase(const Profile& now, const View& view, double limit,
                                             const std::vector<RunTotals>& base_runs,
                                             const std::vector<RunTotals>& runs) {
  constexpr size_t kMostCulprits = 5;
  constexpr double kLeastPartOfTheChange = 0.05;
  if (now.command_status != view.base->command_status) {
    return UsageError("--fail-above cannot judge, because COMMAND ended with status ",
                      now.command_status, ", and in the base with ", view.base->command_status,
                      "; record runs that do the same work");
  }
  const Gate gate(now, view);
  GateVerdict verdict{.total = gate.ChangeIn(gate.comparison().total)};
  const double base_value = verdict.total.base.value_or(0);
  if (base_value == 0 || !verdict.total.now || now.samples.empty()) {
    return UsageError("--fail-above cannot judge ",
                      gate.is_of_metric() ? view.value.metric : view.value.name, ", because ",
                      base_value == 0 ? "the base" : "the profile",
                      " has none of it; check the filters, or choose another --value");
  }
  verdict.worsening = gate.Worsening(verdict.total) / std::abs(base_value);
  const std::optional<double> error = gate.SamplingError(base_value);
  const bool depends_on_machine = gate.depends_on_machine();
  const Growth growth =
      depends_on_machine ? gate.GrowthOf(verdict.total, verdict.worsening) : Growth{};
  const bool may_be_memory = depends_on_machine && verdict.worsening > limit &&
                             growth.beyond_memory < verdict.worsening / 3;
  const std::optional<double> between_runs =
      gate.NoiseBetweenRuns(base_runs, runs, may_be_memory ? kRunsInASpell : 1);
  verdict.noise = std::max(kGateDeviations * error.value_or(0), between_runs.value_or(0));
  verdict.lacks_runs = !between_runs && depends_on_machine;
  verdict.knows_noise = !verdict.lacks_runs && (error || between_runs);
  verdict.has_sure_growth = growth.beyond_any_machine > limit;
  if (verdict.worsening > limit) {
    const bool is_certain =
        verdict.has_sure_growth || (!verdict.lacks_runs && verdict.worsening > verdict.noise);
    verdict.outcome = is_certain ? GateVerdict::kFails : GateVerdict::kCannotTell;
  } else {
    // Faster memory may have made up for a function that has grown.
    const bool may_hide_more =
        verdict.worsening + verdict.noise > limit + kLargestMiss ||
        (growth.of_functions > limit && (verdict.lacks_runs || verdict.noise > limit));
    verdict.outcome = may_hide_more ? GateVerdict::kCannotTell : GateVerdict::kPasses;
  }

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

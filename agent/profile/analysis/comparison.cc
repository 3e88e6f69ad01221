#include "agent/profile/analysis/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <absl/strings/str_join.h>

#include "agent/plan/metrics/formula.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

const Event* FindColumn(const Profile& profile, EvselId id) {
  for (const Event& event : profile.events) {
    if (event.id == id && event.IsColumn()) return &event;
  }
  return nullptr;
}

void AlignEvents(Profile& base, const Profile& now) {
  EvselId unused = 0;
  for (const Event& event : now.events) unused = std::max(unused, event.id + 1);
  std::map<EvselId, EvselId> ids;
  for (Event& event : base.events) {
    const auto same = std::find_if(now.events.begin(), now.events.end(), [&](const Event& other) {
      return other.Identity() == event.Identity();
    });
    EvselId& id = ids[event.id];
    event.id = id = same != now.events.end() ? same->id : unused++;
  }
  for (Metric& metric : base.metrics)
    metric.expression = metric.expression.Renumbered([&](EvselId id) { return ids[id]; });
  base.exact.reset();
  for (Sample& sample : base.samples) sample.evsel = ids[sample.evsel];
}

// Offsets mean nothing in another build, and nor do lines or the names of a compiler's clones.
void NameAcrossBuilds(Profile& profile, const Profile& other) {
  std::set<std::string> builds;
  for (const Module& module : other.modules) builds.insert(module.build_id);
  for (Location& location : profile.locations) {
    for (Call& call : location.calls) {
      call.needs_start_line = false;
      call.function = WithoutCloneSuffix(call);
    }
    const std::string& build = profile.modules[location.module].build_id;
    if (location.calls.front().function.empty() && (build.empty() || !builds.contains(build))) {
      const std::string module = ModuleName(profile, location);
      location.calls.front().function = module.starts_with('[') ? module : "[" + module + "]";
    }
  }
}

std::string CpuModels(const Profile& profile) {
  std::set<std::string> models;
  for (const Host& host : profile.hosts) models.insert(host.cpu_model);
  return absl::StrJoin(models, " and ");
}

void WarnOfDifferences(const Profile& base, Profile& now) {
  for (const std::string& warning : base.warnings) {
    if (std::ranges::count(now.warnings, warning) == 0)
      now.warnings.push_back("in the base: " + warning);
  }
  if (!base.hosts.empty() && !now.hosts.empty() && CpuModels(base) != CpuModels(now)) {
    now.warnings.push_back(absl::StrCat(
        "the CPU models differ, so the same code may count differently: ", CpuModels(base),
        " in the base, ", CpuModels(now), " now"));
  }
  for (const Metric& metric : now.metrics) {
    const auto other = std::ranges::find(base.metrics, metric.name, &Metric::name);
    if (other != base.metrics.end() &&
        StoredFormula(other->expression) != StoredFormula(metric.expression))
      now.warnings.push_back(absl::StrCat(metric.name, " has another formula in the base; -M '",
                                          metric.name, "=EXPRESSION' gives both sides the same"));
  }
  std::vector<std::string> alone;
  for (const auto& [one, other] :
       {std::pair<const Profile*, const Profile*>{&base, &now}, {&now, &base}}) {
    for (const Event* event : ColumnsOf(*one)) {
      if (FindColumn(*other, event->id) == nullptr) alone.push_back(event->name);
    }
  }
  if (!alone.empty())
    now.warnings.push_back(absl::StrJoin(alone, ", ") +
                           ": counted on one side only, so not compared");
  for (const Event* event : SharedColumns(base, now)) {
    if (now.is_compared_per_run || ExposureOf(base, now, event->id).in_seconds) continue;
    now.warnings.emplace_back(
        "a profile does not say how long it ran, so totals are compared and not rates");
    break;
  }
}

// A command that has more work takes longer, which rates would hide. Only a daemon names services.
bool IsOfCommandRuns(const Profile& profile) {
  return profile.target.kind == Subject::kRuns &&
         std::ranges::none_of(
             profile.tasks, [](const Task& task) { return task.labels.contains("service_name"); });
}

// A count of one side, and what it is divided by.
struct Side {
  Weight count;
  Weight total;  // Of the count's event, in the whole profile.
  double exposure = 0;
  uint64_t exposure_samples = 0;  // 0 if the exposure is exact.
};

// Samples arrive as a Poisson process. If nothing changed, both sides have the pooled rate.
Verdict Judge(const Side& base, const Side& now) {
  double samples = 0;
  double samples_per_rate = 0;
  double variance_per_rate = 0;
  double exposure_variance = 0;
  for (const Side* side : {&base, &now}) {
    const Weight& typical = side->count.value != 0 ? side->count : side->total;
    if (typical.value != 0 && typical.samples == 0) return Verdict::kUnknown;
    const double weight = typical.value == 0 ? 1
                                             : static_cast<double>(typical.value) /
                                                   static_cast<double>(typical.samples);
    samples += static_cast<double>(side->count.samples);
    samples_per_rate += side->exposure / weight;
    variance_per_rate += weight / side->exposure;
    if (side->exposure_samples != 0)
      exposure_variance += 1 / static_cast<double>(side->exposure_samples);
  }
  const double rate = samples / samples_per_rate;
  const double difference = static_cast<double>(now.count.value) / now.exposure -
                            static_cast<double>(base.count.value) / base.exposure;
  const double deviation = std::sqrt(rate * variance_per_rate + rate * rate * exposure_variance);
  return std::abs(difference) > kNoiseDeviations * deviation ? Verdict::kChange : Verdict::kNoise;
}

}  // namespace

bool HaveTheSameComms(const Profile& base, const Profile& now) {
  std::set<std::string> comms;
  for (const Task& task : base.tasks) comms.insert(task.comm);
  return std::ranges::any_of(now.tasks,
                             [&](const Task& task) { return comms.contains(task.comm); });
}

absl::Status AlignForComparison(Profile& base, Profile& now, std::optional<bool> per_run) {
  now.is_compared_per_run = per_run.value_or(IsOfCommandRuns(base) && IsOfCommandRuns(now));
  AlignEvents(base, now);
  for (const Event* event : SharedColumns(base, now)) {
    if (event->IsSkewed() || FindColumn(base, event->id)->IsSkewed())
      return UsageError(event->name, " cannot be compared, because ", kWhySkewed,
                        "; record again with a longer period, or let -F choose one");
  }
  if (SharedColumns(base, now).empty()) {
    const auto names = [](const Profile& profile) {
      return absl::StrJoin(ColumnsOf(profile), ", ", [](std::string* out, const Event* event) {
        absl::StrAppend(out, event->name, event->unit.empty() ? "" : " in ", event->unit);
      });
    };
    return UsageError("nothing can be compared: the base has ", names(base),
                      " and the profile has ", names(now), "; record both with the same events");
  }
  NameAcrossBuilds(base, now);
  NameAcrossBuilds(now, base);
  WarnOfDifferences(base, now);
  return absl::OkStatus();
}

Exposure ExposureOf(const Profile& base, const Profile& now, EvselId id) {
  if (now.is_compared_per_run)
    return {static_cast<double>(base.parts), static_cast<double>(now.parts)};
  const Event* before = FindColumn(base, id);
  const Event* after = FindColumn(now, id);
  if (before == nullptr || after == nullptr || before->duration_ns == 0 || after->duration_ns == 0)
    return {};
  return {static_cast<double>(before->duration_ns) / 1e9,
          static_cast<double>(after->duration_ns) / 1e9, true};
}

std::vector<const Event*> SharedColumns(const Profile& base, const Profile& now) {
  std::vector<const Event*> columns = ColumnsOf(now);
  std::erase_if(columns,
                [&](const Event* event) { return FindColumn(base, event->id) == nullptr; });
  return columns;
}

std::optional<DerivedColumn> SharedDerivedColumn(const Event& member, const Profile& base,
                                                 const Profile& now) {
  std::optional<DerivedColumn> ratio = DerivedColumnFor(member, now.events);
  if (!ratio) return std::nullopt;
  std::set<uint32_t> groups;
  for (const EvselId id : ratio->expression.Events()) {
    const Event* event = FindColumn(base, id);
    if (event == nullptr) return std::nullopt;
    groups.insert(event->group);
  }
  if (groups.size() > 1) return std::nullopt;
  return ratio;
}

std::vector<SharedMember> SharedMembers(const Profile& base, const Profile& now) {
  std::vector<SharedMember> members;
  for (const Event* event : SharedColumns(base, now))
    members.push_back({event, SharedDerivedColumn(*event, base, now)});
  return members;
}

std::vector<SharedMetric> SharedMetrics(const Profile& base, const std::vector<MetricColumn>& now) {
  std::vector<SharedMetric> shared;
  if (now.empty()) return shared;
  const Columns target = TargetCounts(base);
  for (const MetricColumn& column : now) {
    // On another CPU the same metric has another formula. A base without it may have its events.
    const auto own = std::ranges::find(base.metrics, column.metric().name, &Metric::name);
    shared.push_back({{base, own != base.metrics.end() ? *own : column.metric(), target}, column});
  }
  return shared;
}

Change SharedMetric::ChangeIn(const Columns& in_base, const Columns& in_now) const {
  const MetricValue before = base.In(in_base);
  const MetricValue after = now.In(in_now);
  if (!before.value || !after.value) return {before.value, after.value, Verdict::kNoise};
  const double deviation = std::hypot(before.margin, after.margin) / kDeviationsInMargin;
  const bool is_change = std::abs(*after.value - *before.value) > kNoiseDeviations * deviation;
  return {before.value, after.value, is_change ? Verdict::kChange : Verdict::kNoise};
}

Change Comparer::OfRate(EvselId id, const Columns& base, const Columns& now) const {
  const Exposure exposure = ExposureOf(base_, now_, id);
  return {
      static_cast<double>(base[id].value) / exposure.base,
      static_cast<double>(now[id].value) / exposure.now,
      Judge({base[id], base_total_[id], exposure.base}, {now[id], now_total_[id], exposure.now})};
}

Change Comparer::OfRatio(const DerivedColumn& ratio, const Columns& base,
                         const Columns& now) const {
  Change change{ratio.In(base), ratio.In(now), Verdict::kNoise};
  const std::optional<Quotient> quotient = ratio.expression.AsQuotient();
  if (!quotient) return {change.base, change.now, Verdict::kUnknown};
  const auto side = [&](const Columns& row, const Columns& total) {
    return Side{row[quotient->numerator], total[quotient->numerator],
                static_cast<double>(row[quotient->denominator].value),
                row[quotient->denominator].samples};
  };
  if (change.base && change.now)
    change.verdict = Judge(side(base, base_total_), side(now, now_total_));
  return change;
}

Comparison Compare(const Profile& now, const View& view) {
  const Profile& base = *view.base;
  const std::vector<SortKey>& keys = view.sort;
  const std::vector<EvselId>& order_by = view.value.ids;
  const std::vector<SharedMetric> metrics = SharedMetrics(base, MetricColumnsOf(now));
  Histogram before = BuildHistogram(base, keys, order_by);
  Histogram after = BuildHistogram(now, keys, order_by);
  Comparison comparison{{base, now, before.total, after.total},
                        {{{}, before.total, before.total}, {{}, after.total, after.total}}};
  std::map<std::vector<std::string>, ComparedRow> by_labels;
  for (const HistogramRow& row : before.rows) by_labels[row.labels] = {row, {row.labels}};
  for (const HistogramRow& row : after.rows) by_labels[row.labels].now = row;

  std::multimap<std::tuple<bool, double, double>, ComparedRow*, std::greater<>> ranked;
  for (auto& [labels, row] : by_labels) {
    bool changed = false;
    double self = 0;
    double with_callees = 0;
    for (const Event* event : SharedColumns(base, now)) {
      const Change own = comparison.comparer.OfRate(event->id, row.base.self, row.now.self);
      changed |= own.verdict == Verdict::kChange;
      if (std::find(order_by.begin(), order_by.end(), event->id) == order_by.end()) continue;
      const Change all =
          comparison.comparer.OfRate(event->id, row.base.with_callees, row.now.with_callees);
      self += *own.now - *own.base;
      with_callees += *all.now - *all.base;
    }
    for (const SharedMetric& metric : metrics) {
      if (metric.now.metric().name != view.value.metric) continue;
      const Change own = metric.ChangeIn(row.base.self, row.now.self);
      changed = own.verdict == Verdict::kChange;
      self = own.base && own.now ? *own.now - *own.base : 0;
    }
    ranked.emplace(std::tuple(changed, std::abs(self), std::abs(with_callees)), &row);
  }
  for (const auto& [rank, row] : ranked) comparison.rows.push_back(std::move(*row));
  return comparison;
}

}  // namespace pmuagent

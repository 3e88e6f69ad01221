// Works out how a profile differs from a base, per second or per run, and tells sampling noise from
// change.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/analysis/derived_columns.h"
#include "agent/profile/analysis/histogram.h"
#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {

inline constexpr double kNoiseDeviations = 3;

// Gives the base's events the ids of the same events in `now`, and both profiles' functions names
// that hold across builds. Warnings go to `now`. Fails if no event is in both.
// By default, runs of a command are compared per run, and all else per second.
absl::Status AlignForComparison(Profile& base, Profile& now, std::optional<bool> per_run = {});

// Programs are often renamed from build to build, and would then have nothing in common.
bool HaveTheSameComms(const Profile& base, const Profile& now);

// What an event's counts are divided by: seconds, runs, or 1 if a side does not say how long it
// ran.
struct Exposure {
  double base = 1;
  double now = 1;
  bool in_seconds = false;
};
Exposure ExposureOf(const Profile& base, const Profile& now, EvselId id);

// The events, and the ratios between them, that both profiles have.
std::vector<const Event*> SharedColumns(const Profile& base, const Profile& now);
std::optional<DerivedColumn> SharedDerivedColumn(const Event& member, const Profile& base,
                                                 const Profile& now);

struct SharedMember {
  const Event* event;
  std::optional<DerivedColumn> ratio;
};
std::vector<SharedMember> SharedMembers(const Profile& base, const Profile& now);

enum class Verdict { kChange, kNoise, kUnknown };  // The last, if samples were not counted.

struct Change {
  std::optional<double> base;
  std::optional<double> now;
  Verdict verdict = Verdict::kUnknown;
};

// One metric on both sides.
struct SharedMetric {
  Change ChangeIn(const Columns& in_base, const Columns& in_now) const;

  MetricColumn base;
  MetricColumn now;
};
std::vector<SharedMetric> SharedMetrics(const Profile& base, const std::vector<MetricColumn>& now);

class Comparer {
 public:
  // The totals give the weight of a typical sample.
  Comparer(const Profile& base, const Profile& now, Columns base_total, Columns now_total)
      : base_(base),
        now_(now),
        base_total_(std::move(base_total)),
        now_total_(std::move(now_total)) {}

  Change OfRate(EvselId id, const Columns& base, const Columns& now) const;
  Change OfRatio(const DerivedColumn& ratio, const Columns& base, const Columns& now) const;

 private:
  const Profile& base_;
  const Profile& now_;
  Columns base_total_;
  Columns now_total_;
};

struct ComparedRow {
  HistogramRow base;
  HistogramRow now;  // Has the labels.
};

struct Comparison {
  Comparer comparer;
  ComparedRow total;
  std::vector<ComparedRow> rows;  // Changes before noise, and the largest first.
};

// The view must have a base.
Comparison Compare(const Profile& now, const View& view);

}  // namespace pmuagent

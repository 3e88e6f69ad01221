#include "agent/render/flame/flame_colours.h"

#include <algorithm>
#include <cmath>

namespace pmuagent {
namespace {

int Shade(double factor, double step) {
  return kMiddleShade + static_cast<int>(std::clamp<double>(std::round(std::log2(factor) / step),
                                                            -kMiddleShade, kMiddleShade));
}

double ShareOf(const Weight& part, const Weight& whole) {
  return static_cast<double>(part.value) / static_cast<double>(whole.value);
}

// The most that a share may really be, given how few samples it rests on.
double MostShareOf(const Weight& part, const Weight& whole) {
  const double missed = 2 * std::sqrt(static_cast<double>(part.samples)) + 3;
  return ShareOf(part, whole) + missed / static_cast<double>(whole.samples);
}

}  // namespace

std::optional<int> ShadeOfRatio(const DerivedColumn& ratio, const Columns& frame,
                                const Columns& whole) {
  const std::optional<Quotient> quotient = ratio.expression.AsQuotient();
  if (!quotient) return std::nullopt;
  const EvselId cost = ratio.higher_is_better ? quotient->denominator : quotient->numerator;
  const EvselId work = ratio.higher_is_better ? quotient->numerator : quotient->denominator;
  if (whole[cost].samples == 0 || whole[work].samples == 0 || whole[cost].value == 0 ||
      whole[work].value == 0)
    return std::nullopt;
  const double cost_share = ShareOf(frame[cost], whole[cost]);
  const double work_share = ShareOf(frame[work], whole[work]);
  if (cost_share == 0 && work_share == 0) return std::nullopt;
  if (!ratio.IsUncertainIn(frame)) return Shade(cost_share / work_share, kRatioStep);
  // Much of one event and next to none of the other is off the scale whatever the error.
  if (frame[work].samples >= kSamplesForCertainty &&
      Shade(MostShareOf(frame[cost], whole[cost]) / work_share, kRatioStep) == 0)
    return 0;
  if (frame[cost].samples >= kSamplesForCertainty &&
      Shade(cost_share / MostShareOf(frame[work], whole[work]), kRatioStep) == 2 * kMiddleShade)
    return 2 * kMiddleShade;
  return std::nullopt;
}

std::optional<size_t> ColouringMetric(const std::vector<MetricColumn>& columns, const View& view) {
  std::optional<size_t> chosen;
  for (size_t index = 0; index < columns.size(); ++index) {
    const std::string& name = columns[index].metric().name;
    if (name == view.value.metric) return index;
    if (columns[index].why_rows_are_empty().empty() && (!chosen || name == "backend_bound"))
      chosen = index;
  }
  return chosen;
}

std::optional<int> ShadeOfMetric(const MetricColumn& column, const Columns& frame) {
  const MetricValue own = column.In(frame);
  const double usual = column.of_target().value.value_or(0);
  if (!own.value || own.is_uncertain || *own.value < 0 ||
      (usual <= 0 && !column.metric().is_fraction))
    return std::nullopt;
  const int shade = column.metric().is_fraction
                        ? static_cast<int>(std::round(std::min(*own.value, 1.0) * 2 * kMiddleShade))
                        : Shade(*own.value / usual, kRatioStep);
  return column.metric().higher_is_better ? 2 * kMiddleShade - shade : shade;
}

double MetricAtShade(const MetricColumn& column, int shade) {
  if (column.metric().higher_is_better) shade = 2 * kMiddleShade - shade;
  if (column.metric().is_fraction) return shade / (2.0 * kMiddleShade);
  return column.of_target().value.value_or(0) * std::exp2((shade - kMiddleShade) * kRatioStep);
}

std::optional<int> ShadeOfChange(const Change& change) {
  if (change.verdict == Verdict::kNoise || *change.now + *change.base <= 0 ||
      *change.now * *change.base < 0)
    return std::nullopt;
  return Shade(*change.now / *change.base, kChangeStep);
}

}  // namespace pmuagent

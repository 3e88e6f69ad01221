// The colour scale of both flame graphs. page/colours.js applies the same rules in the browser.
#pragma once

#include <array>
#include <optional>

#include "agent/profile/analysis/comparison.h"
#include "agent/profile/analysis/derived_columns.h"

namespace pmuagent {

// From better to worse. Blue and orange stay apart in every common kind of colour blindness, and
// black text can be read on them all.
inline constexpr std::array kPalette = {"#4f93d2", "#85b8e0", "#bddff0", "#f8f0c0",
                                        "#fdcc84", "#f79f52", "#e8703a"};
inline constexpr char kGrey[] = "#b4b4b4";
inline constexpr int kMiddleShade = 3;

// How many doublings lie between neighbouring shades.
inline constexpr double kRatioStep = 0.5;
inline constexpr double kChangeStep = 0.25;

// An index into the palette, by how a frame's ratio stands to the whole profile's. Nothing if the
// samples are too few.
std::optional<int> ShadeOfRatio(const DerivedColumn& ratio, const Columns& frame,
                                const Columns& whole);

// The metric that colours a flame graph at first: the view's, or else the first that has a value
// for frames. Of top-down's that is backend_bound, the commonest limit. Nothing if there is none.
std::optional<size_t> ColouringMetric(const std::vector<MetricColumn>& columns, const View& view);

// As ShadeOfRatio. The scale of a fraction runs from 0 to 1 instead.
std::optional<int> ShadeOfMetric(const MetricColumn& column, const Columns& frame);
// The value in the middle of a shade.
double MetricAtShade(const MetricColumn& column, int shade);

// Nothing if the change is noise.
std::optional<int> ShadeOfChange(const Change& change);

}  // namespace pmuagent

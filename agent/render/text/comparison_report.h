// Draws the table of `report --base`.
#pragma once

#include <string>

#include "agent/profile/analysis/gate.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// `+12.0%`, `~-0.4%` for noise, `new`
std::string ChangeText(const Change& change);

// The view must have a base.
std::string FormatComparison(const Profile& profile, const View& view);

// The lines that `--fail-above` logs.
std::vector<std::string> DescribeVerdict(const GateVerdict& verdict, double limit,
                                         const Profile& profile, const View& view);

}  // namespace pmuagent

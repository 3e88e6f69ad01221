// The reasons for which a profile's stacks are cut short: their names, and how much each has cost.
#pragma once

#include <map>

#include "agent/profile/model/columns.h"

namespace pmuagent {

// The name that files and reports use, such as `too-deep`.
StringView CutName(pa_cut_reason reason);
StringView CutExplanation(pa_cut_reason reason);
// A name from a later release gives PA_CUT_UNKNOWN.
pa_cut_reason CutNamed(StringView name);

// The weights of the stacks that each reason has cut. PA_WHOLE has those of the other stacks.
std::map<pa_cut_reason, Columns> AddUpCuts(const Profile& profile);

}  // namespace pmuagent

// Adds up an event over the kinds of core of a hybrid CPU. A flame graph needs that.
#pragma once

#include "agent/profile/model/profile.h"
#include "agent/profile/view/value_choice.h"

namespace pmuagent {

// A flame graph's width is one column, but on a hybrid CPU a written event has one for each kind of
// core. This adds a column for each such sum, in groups like those of its parts, and points `value`
// at its own. `base` may be null; it has been through AlignForComparison.
void AddSumsOverPmus(Profile& now, Profile* base, ValueChoice& value);

}  // namespace pmuagent

// Arranges the inlined calls in and around the frames of runtimes, once a profile's stacks have
// their names.
#pragma once

#include <functional>

#include "agent/profile/model/profile.h"

namespace pmuagent {

// What was inlined into an interpreter's loop is no caller of the frames that the loop runs. It
// would give those frames another parent for each kind of instruction.
void DropCallsInlinedIntoLoops(Profile& profile);

// Tables count inlined code in the function that holds it. But a JIT changes what it inlines as it
// runs, so each of its inlined calls becomes a frame.
void MakeFramesOfInlinedCalls(const std::function<bool(uint32_t location)>& is_generated,
                              Profile& profile);

}  // namespace pmuagent

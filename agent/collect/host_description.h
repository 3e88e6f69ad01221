#pragma once

#include "agent/events/machine.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// What a profile keeps of the machine that it was taken on.
Host DescribeHost(const Machine& machine);

}  // namespace pmuagent

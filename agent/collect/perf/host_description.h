// Describes this host for a profile's header. It runs when recording starts.
#pragma once

#include "agent/plan/events/machine.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

Host DescribeHost(const Machine& machine);

}  // namespace pmuagent

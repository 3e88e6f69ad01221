// Turns a closed window of addresses into a Profile with names. It may wait for targets' files, so
// the daemon runs it on a thread of its own, which gets the windows through a bounded queue. A
// single recording runs it once the counters have stopped.
#pragma once

#include "agent/collect/symbolize/namer.h"
#include "agent/collect/window/raw_window.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

Profile BuildProfile(RawWindow window, Namer& namer);

}  // namespace pmuagent

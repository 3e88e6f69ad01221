// Writes a profile as pprof, which is our stored format. The commands, the publisher and the pusher
// call it. It keeps no state, so any thread may call it.
#pragma once

#include <string>

#include "agent/profile/profile.h"
#include "agent/profile/view.h"

namespace pmuagent {

// Gzipped. The view's value is the default sample type, and the rest of the view does not matter.
// `serves_go` adds the sample type that `go build -pgo` needs.
std::string FormatPprof(const Profile& profile, const View& view, bool serves_go = false);

// Whether most of its samples are in Go code.
bool IsOfGoProgram(const Profile& profile);

// For a server: not gzipped, and without comments.
std::string EncodeBarePprof(const Profile& profile);

}  // namespace pmuagent

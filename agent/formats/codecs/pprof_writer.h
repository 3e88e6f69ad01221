// Writes a profile as pprof, which is our stored format. It keeps no state, so any thread may call
// it.
#pragma once

#include <string>

#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// Gzipped. The view's value is the default sample type, and the rest of the view does not matter.
// `serves_go` adds the sample type that `go build -pgo` needs.
std::string FormatPprof(const Profile& profile, const View& view, bool serves_go = false);

// Whether most of its samples are in Go code.
bool IsOfGoProgram(const Profile& profile);

// For a server: not gzipped, and without comments. A file with unnamed code keeps its offsets, and
// does not claim to have names, so that they can be added later.
std::string EncodeBarePprof(const Profile& profile);
// The same in every window, so that a server can tell that a mapping is the same.
inline constexpr uint64_t kLimitOfSentMapping = uint64_t{1} << 40;

// The sample type of each event that has stacks.
std::map<EvselId, std::string> PprofTypeNames(const std::vector<Event>& events);
std::string PprofUnitName(const Event& event);

}  // namespace pmuagent

// Writes a window as an ExportProfilesServiceRequest of OTLP's `profiles.v1development`, as release
// 0.165 of the Collector reads it. It keeps no state, so any thread may call it.
#pragma once

#include <string>

#include "agent/profile/model/profile.h"
#include "agent/profile/view/label_selector.h"

namespace pmuagent {

// Each set of labels is a resource, with a profile for each event. `host_labels` are for the counts
// that have no task. The same window always gives the same bytes.
std::string EncodeOtlp(const Profile& window, const LabelSet& host_labels, StringView version);

// Empty unless the server's reply says that it has rejected a part of the request.
std::string RejectionInOtlpReply(StringView reply);

}  // namespace pmuagent

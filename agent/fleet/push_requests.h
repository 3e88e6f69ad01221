// Splits a window into requests for Pyroscope. The pusher calls it on its own thread.
#pragma once

#include <string>
#include <vector>

#include "agent/fleet/settings.h"
#include "agent/profile/profile.h"

namespace pmuagent {

// Well inside Pyroscope's defaults. The bytes are those of a profile before it is gzipped.
struct PushLimits {
  size_t samples_per_profile = 15'000;
  size_t bytes_per_request = 1 << 20;
};

// A window as the bodies of push.v1.PusherService/Push: one, unless it passes a limit. It has a
// series for each set of its tasks' labels, and `host_labels` are for what has none. The same
// window always gives the same bytes.
std::vector<std::string> BuildPushRequests(Profile window, const LabelSet& host_labels,
                                           const PushLimits& limits = {});

}  // namespace pmuagent

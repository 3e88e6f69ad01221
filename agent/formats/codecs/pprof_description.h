// Gives the samples of one of our pprof files the events, totals and hosts of its comments.
#pragma once

#include "agent/formats/codecs/pprof_comments.h"

namespace pmuagent::pprof {

// `profile` has been read as another tool's, so its events are the sample types. The books are only
// believed while the samples are those that they were written with.
void ApplyDescription(Description description, Profile& profile);

}  // namespace pmuagent::pprof

// Reads the source code that a page shows beside its counts.
#pragma once

#include "agent/profile/analysis/source_lines.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// The sampled lines of the heaviest functions, with those around them. It reads only what
// SourceFiles allows for a binary of unknown owner, and gives up on files that do not answer.
SourceTexts ReadSourcesForPage(const Profile& profile, const View& view);

}  // namespace pmuagent

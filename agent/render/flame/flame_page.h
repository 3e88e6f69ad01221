// Draws the interactive flame graph.
#pragma once

#include <string>

#include "agent/profile/analysis/source_lines.h"
#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// One HTML file that needs no network: the files of page/, and the profile as JSON for them.
std::string FormatFlamePage(const Profile& profile, const View& view, const SourceTexts& sources);

}  // namespace pmuagent

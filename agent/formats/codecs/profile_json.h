// Writes a profile as JSON for scripts. docs/formats.md lists the fields.
#pragma once

#include <string>

#include "agent/formats/codecs/json.h"
#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

Json EventJson(const Event& event);

// All but what comes from the samples.
Json ProfileHeadJson(const Profile& profile);

// Schema 1. Stacks are told apart by tid, cgroup and cpu only if the view sorts by them.
std::string FormatProfileJson(const Profile& profile, const View& view);

// Adds to the arrays `hosts` and `pmus`.
void AddHostsJson(const std::vector<Host>& hosts, Json& json);

}  // namespace pmuagent

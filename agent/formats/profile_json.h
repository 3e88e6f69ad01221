#pragma once

#include <string>

#include "agent/formats/json.h"
#include "agent/formats/view.h"
#include "agent/profile/profile.h"

namespace pmuagent {

Json EventJson(const Event& event);

// Schema 1. Stacks are told apart by tid, cgroup and cpu only if the view sorts by them.
std::string FormatProfileJson(const Profile& profile, const View& view);

// Adds to the arrays `hosts` and `pmus`.
void AddHostsJson(const std::vector<Host>& hosts, Json& json);

}  // namespace pmuagent

// Profiles are made to be passed on. These take out of one what its reader has no need to know.
#pragma once

#include <functional>
#include <string>

#include "agent/profile/model/profile.h"

namespace pmuagent {

// Whether the folder is closed to others, and is not that of the user who ran pmuagent or sudo.
bool IsOthersPrivateHome(const std::string& home);

// Of a path below a home folder that `is_private` holds for, only the file's name stays. A hash of
// the rest keeps files of one name apart.
void HidePrivateFolders(Profile& profile,
                        const std::function<bool(const std::string&)>& is_private);

// The kernel's addresses would give away where it was loaded, which it keeps secret against
// exploits. Only the bits that are the same at every boot stay.
void HideKernelLayout(Profile& profile);

}  // namespace pmuagent

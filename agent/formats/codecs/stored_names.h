// Files have text where a profile has fields. These turn the text of profile/model/names.h back.
#pragma once

#include "agent/profile/model/profile.h"

namespace pmuagent {

// Takes the file and the line out of `function`, if those that it shows are the call's own.
void SplitStoredName(Call& call);

// Returns whether the name had the ending that marks a kernel's frame in folded stacks.
bool ConsumeKernelSuffix(StringView& name);

Module ModuleFromStored(std::string path, std::string build_id);

Subject SubjectFromStored(const std::string& text);

}  // namespace pmuagent

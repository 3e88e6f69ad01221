// Draws the listing of `report --annotate`, which calls it on the main thread.
#pragma once

#include <string>

#include "agent/profile/view/view.h"
#include "agent/target/symbols/binary_names.h"

namespace pmuagent {

struct AnnotationOptions {
  std::string function;
  std::string binary;  // Tried before the path that the profile gives.
  std::string source_folder;
  NamingOptions naming;
};

// A function's source lines and instructions, with a column for each event. Where its binary is
// not on this machine, the lines and addresses that the profile has.
absl::StatusOr<std::string> Annotate(const Profile& profile, const View& view,
                                     const AnnotationOptions& options);

}  // namespace pmuagent

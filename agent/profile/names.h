#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/profile.h"

// What the parts of a profile are called in every output.
namespace pmuagent {

inline constexpr char kTruncated[] = "[truncated]";
inline constexpr char kLost[] = "[lost]";

std::string ModuleName(const Profile& profile, const Location& location);

// The function that holds the location, or `[file+0xOFFSET]`.
std::string SymbolName(const Profile& profile, const Location& location);

// `file.c:12`, or the symbol where there is no line.
std::string SourceLineName(const Profile& profile, const Location& location);

// `io-1` and `io-2` become `io`.
std::string WithoutThreadNumber(StringView comm);

// Text that can stand between the semicolons of a folded stack.
std::string FoldedName(StringView name);

class FrameNames {
 public:
  FrameNames(const Profile& profile, bool with_inlined_calls);

  // From the root to the leaf, as in folded stacks.
  std::vector<StringView> Of(const Stack& stack) const;

 private:
  std::vector<std::vector<std::string>> by_location_;
};

}  // namespace pmuagent

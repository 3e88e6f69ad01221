// What the parts of a profile are called. Every output uses these, so that they all agree.
#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/profile.h"

namespace pmuagent {

inline constexpr char kTruncated[] = "[truncated]";
inline constexpr char kLost[] = "[lost]";
// The comm of what our BPF programs spent while they ran in another task.
inline constexpr char kProfiler[] = "[pmuagent]";

inline constexpr char kNoFrames[] = "[no frames]";
inline constexpr char kUnnamed[] = "[unnamed]";
inline constexpr StringView kKernelSuffix = "_[k]";

// A profile's target begins with a command in backquotes if the profile covers just its run.
inline constexpr char kSeveralCommands[] = "several commands";
inline bool NamesCommands(const std::string& target) {
  return target.starts_with('`') || target == kSeveralCommands;
}

std::string ModuleName(const Profile& profile, const Location& location);

// The function that holds the location, or `[file+0xOFFSET]`.
std::string SymbolName(const Profile& profile, const Location& location);

// The same for all of a function's instructions: one with no name goes by the offset of its start.
std::string FunctionName(const Profile& profile, const Location& location);

// A source file goes by its name, with as much of its path as tells it from the profile's others.
class SourceFileNames {
 public:
  // The profile must outlive this.
  explicit SourceFileNames(const Profile& profile);
  StringView Of(StringView path) const;

 private:
  std::map<StringView, size_t> parts_by_name_;
};

// Without what a compiler adds to its copies of a function: `.isra.0`, `.cold`.
std::string WithoutCloneSuffix(const Call& call);

// An interpreter's function is called `work (util.py)`. Where several files give the same name,
// each gets as much of its path as tells them apart. Where one file has several functions of that
// name, each gets its first line: `work (util.py:12)`.
void TellNamesakesApart(std::vector<Location>& locations, bool are_of_one_recording);
std::string WithoutStartLine(const Call& call);

// `io-1` and `io-2` become `io`.
std::string WithoutThreadNumber(StringView comm);

// The error for a name that the user has typed, with those that may be meant.
absl::Status NoSuchFunction(const Profile& profile, StringView name);

// Text that can stand between the semicolons of a folded stack.
std::string FoldedName(StringView name);

class FrameNames {
 public:
  using Namer = std::string (*)(const Profile&, const Location&);
  FrameNames(const Profile& profile, bool with_inlined_calls, Namer name = SymbolName);

  const std::vector<std::string>& At(uint32_t location) const { return by_location_[location]; }

  // From the root to the leaf, as in folded stacks.
  std::vector<StringView> Of(const Stack& stack) const;

 private:
  std::vector<std::vector<std::string>> by_location_;
};

}  // namespace pmuagent

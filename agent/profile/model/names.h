// What the parts of a profile are called.
#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

inline constexpr char kTruncated[] = "[truncated]";
inline constexpr char kLost[] = "[lost]";
// The comm of what our BPF programs spent while they ran in another task.
inline constexpr char kProfiler[] = "[pmuagent]";

inline constexpr char kNoFrames[] = "[no frames]";
inline constexpr char kUnnamed[] = "[unnamed]";
inline constexpr StringView kKernelSuffix = "_[k]";

// What is shown for a sample with no data address, and for one whose cache line was not kept.
inline constexpr char kNoAddress[] = "[no address]";
inline constexpr char kManyLines[] = "[many]";

std::string NameOf(const Subject& subject);
std::string CacheLineName(uint64_t line);

// A script's function is called `work (util.py)`, `work (app/util.py:12)` or `sleep (C function)`.
std::string NameOf(const Call& call);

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

// Where several scripts of one name have a function of one name, each gets as much of its path as
// tells them apart. Where one script has several functions of a name, each gets its first line.
void TellNamesakesApart(std::vector<Location>& locations, bool are_of_one_recording);

// `io-1` and `io-2` become `io`.
std::string WithoutThreadNumber(StringView comm);

// The error for a name that the user has typed, with those that may be meant.
absl::Status NoSuchFunction(const Profile& profile, StringView name);

// Text that can stand between the semicolons of a folded stack.
std::string FoldedName(StringView name);

// From the root to the leaf, with inlined calls, as in folded stacks. For all of a profile's
// stacks, FrameNames is quicker.
std::vector<std::string> FrameNamesOf(const Profile& profile, const Stack& stack);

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

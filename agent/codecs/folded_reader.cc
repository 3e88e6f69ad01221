#include "agent/codecs/folded_reader.h"

#include <cmath>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/profile/names.h"

namespace pmuagent {
namespace {

// Scripts print `12.0` and `1e+06`. `1.234` may be a thousand or one, and is refused.
std::optional<uint64_t> ParseValue(StringView word) {
  if (uint64_t whole = 0; absl::SimpleAtoi(word, &whole))
    return whole <= INT64_MAX ? std::optional(whole) : std::nullopt;
  const bool may_have_thousands = word.size() > 4 && word[word.size() - 4] == '.';
  double value = 0;
  if (may_have_thousands || !absl::SimpleAtod(word, &value) || !(value >= 0 && value < 9e18) ||
      value != std::floor(value))
    return std::nullopt;
  return static_cast<uint64_t>(value);
}

class FoldedReader {
 public:
  absl::Status AddLine(StringView line) {
    const size_t space = line.find_last_of(" \t");
    if (space == StringView::npos) return UsageError("is not a stack, a space and a value");
    const std::optional<uint64_t> value = ParseValue(line.substr(space + 1));
    if (!value)
      return UsageError("ends in '", line.substr(space + 1, 30),
                        "', not in a whole number from 0 to 2^63 without separators");
    const StringView frames = absl::StripAsciiWhitespace(line.substr(0, space));
    const size_t gap = frames.rfind(' ');
    all_have_two_values_ &= gap != StringView::npos && ParseValue(frames.substr(gap + 1));
    if (frames == kLost) {
      lost_ = std::min<uint64_t>(lost_ + *value, uint64_t{1} << 63);
      return absl::OkStatus();
    }
    std::optional<uint32_t> task;
    Stack stack{.cut = PA_WHOLE};
    for (const StringView typed : absl::StrSplit(frames, ';', absl::SkipWhitespace())) {
      StringView name = absl::StripAsciiWhitespace(typed);
      if (!task) {
        task = tasks_.Intern({.comm = Printable(name)});
      } else if (name == kTruncated && stack.locations.empty()) {
        stack.cut = PA_CUT_UNKNOWN;
      } else if (stack.locations.size() == kMaxStackDepth) {
        return absl::OutOfRangeError(
            absl::StrCat("is deeper than the limit of ", kMaxStackDepth, " frames"));
      } else {
        const bool in_kernel = name != kKernelSuffix && absl::ConsumeSuffix(&name, kKernelSuffix);
        const uint32_t known = locations_.size();
        stack.locations.push_back(locations_.Intern(
            {.module = in_kernel, .in_kernel = in_kernel, .calls = {{Printable(name)}}}));
        RETURN_IF_ERROR(
            budget_.Spend(sizeof(uint32_t) + (locations_.size() - known) * (256 + name.size())));
      }
    }
    if (!task) return UsageError("has no frames");
    profile_.samples.push_back({*task, stacks_.Intern(std::move(stack)), kUnknownCpu, 0, {*value}});
    return budget_.Spend(160);
  }

  absl::StatusOr<LoadedProfile> Finish() && {
    if (all_have_two_values_ && !profile_.samples.empty()) {
      return absl::UnimplementedError(
          "each line ends in two numbers, as a folded comparison does; give the two profiles, one "
          "of them as --base");
    }
    profile_.events.emplace_back(ForeignEvent(0, "samples", "")).scaled_lost = lost_;
    profile_.locations = std::move(locations_).TakeAll();
    profile_.stacks = std::move(stacks_).TakeAll();
    profile_.tasks = std::move(tasks_).TakeAll();
    RETURN_IF_ERROR(TotalForeignEvents(profile_));
    return LoadedProfile{std::move(profile_)};
  }

 private:
  Profile profile_{.target = "folded stacks", .modules = {{"[unknown]"}, {"[kernel]"}}};
  uint64_t lost_ = 0;
  bool all_have_two_values_ = true;
  LoadBudget budget_;
  Interner<Location> locations_;
  Interner<Stack> stacks_;
  Interner<Task> tasks_;
};

}  // namespace

absl::StatusOr<LoadedProfile> ReadFolded(StringView text) {
  FoldedReader reader;
  size_t number = 0;
  for (StringView line : absl::StrSplit(absl::StripPrefix(text, "\ufeff"),
                                        text.find('\n') == StringView::npos ? '\r' : '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line == "#" || absl::StartsWith(line, "# ")) continue;
    const absl::Status status = reader.AddLine(line);
    if (!status.ok())
      return absl::Status(status.code(),
                          absl::StrCat("as folded stacks, line ", number, " ", status.message()));
  }
  return std::move(reader).Finish();
}

}  // namespace pmuagent

#include "agent/formats/codecs/folded_reader.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/formats/codecs/stored_names.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// Scripts print `12.0`, `1.5` and `1e+06`.
std::optional<long double> ParseValue(StringView word) {
  if (uint64_t whole = 0; absl::SimpleAtoi(word, &whole))
    return whole <= INT64_MAX ? std::optional<long double>(whole) : std::nullopt;
  double value = 0;
  if (!absl::SimpleAtod(word, &value) || !(value >= 0 && value < 9e18)) return std::nullopt;
  return value;
}

// A comm may begin with `#` too.
bool IsComment(StringView line) {
  return absl::StartsWith(line, "#") &&
         (absl::StartsWith(line, "# ") || line.find(';') == StringView::npos ||
          !ParseValue(line.substr(line.find_last_of(" \t") + 1)));
}

class FoldedReader {
 public:
  absl::Status AddLine(StringView line) {
    const size_t space = line.find_last_of(" \t");
    if (space == StringView::npos) return UsageError("is not a stack, a space and a value");
    const std::optional<long double> exact = ParseValue(line.substr(space + 1));
    if (!exact)
      return UsageError("ends in '", line.substr(space + 1, 30),
                        "', not in a number from 0 to 2^63 without separators of thousands");
    NoteDot(line.substr(space + 1));
    const uint64_t value = Rounded(*exact);
    const StringView frames = absl::StripAsciiWhitespace(line.substr(0, space));
    const size_t gap = frames.rfind(' ');
    all_have_two_values_ &= gap != StringView::npos && ParseValue(frames.substr(gap + 1));
    if (all_have_two_values_) NoteNumbersInNames(frames, gap);
    if (frames == kLost) {
      lost_ = std::min<uint64_t>(lost_ + value, uint64_t{1} << 63);
      return absl::OkStatus();
    }
    std::optional<uint32_t> task;
    std::vector<uint32_t> locations;
    pa_cut_reason cut = PA_WHOLE;
    for (const StringView typed : absl::StrSplit(frames, ';', absl::SkipWhitespace())) {
      StringView name = absl::StripAsciiWhitespace(typed);
      if (!task) {
        task = tasks_.Intern({.comm = Printable(name), .is_profiler = name == kProfiler});
      } else if (name == kTruncated && locations.empty()) {
        cut = PA_CUT_UNKNOWN;
      } else if (locations.size() == kMaxStackDepth) {
        return absl::OutOfRangeError(
            absl::StrCat("is deeper than the limit of ", kMaxStackDepth, " frames"));
      } else {
        const bool in_kernel = ConsumeKernelSuffix(name);
        const uint32_t known = locations_.size();
        locations.push_back(locations_.Intern(
            {.module = in_kernel, .in_kernel = in_kernel, .calls = {{Printable(name)}}}));
        RETURN_IF_ERROR(
            budget_.Spend(sizeof(uint32_t) + (locations_.size() - known) * (256 + name.size())));
      }
    }
    if (!task) task = tasks_.Intern({.comm = kNoFrames});
    profile_.samples.push_back({*task, stacks_.Intern({locations, cut}), kUnknownCpu, 0, {value}});
    return budget_.Spend(160);
  }

  absl::StatusOr<LoadedProfile> Finish() && {
    if (all_have_two_values_ && !NumbersAreInNames() && !profile_.samples.empty()) {
      return absl::UnimplementedError(
          "each line ends in two numbers, as a folded comparison does; give the two profiles, one "
          "of them as --base, or if the first number is part of a name, join it to that with _");
    }
    if (!ambiguous_value_.empty() && !has_decimal_point_) {
      return absl::UnimplementedError(absl::StrCat(
          "the dot in its value '", ambiguous_value_,
          "' may separate thousands or a fraction; remove such dots, or print a fourth decimal"));
    }
    profile_.events.emplace_back(ForeignEvent(0, "samples", "")).scaled_lost = lost_;
    profile_.locations = std::move(locations_).TakeAll();
    profile_.stacks = std::move(stacks_).TakeAll();
    profile_.tasks = std::move(tasks_).TakeAll();
    RETURN_IF_ERROR(TotalForeignEvents(profile_));
    if (has_fractions_ && profile_.events.front().scaled_total < profile_.samples.size())
      return absl::UnimplementedError(
          "its values are mostly below 1; multiply them by 1,000 or more");
    if (has_fractions_)
      profile_.warnings.emplace_back(
          "the values of folded stacks were rounded up or down, so as to keep their total");
    return LoadedProfile{std::move(profile_)};
  }

 private:
  // `1.234` may be a thousand or one, unless a value such as `0.125` shows what a dot means.
  void NoteDot(StringView value) {
    static const RE2 may_have_thousands(R"([1-9]\d{0,2}\.\d{3})");
    if (has_decimal_point_ || !absl::StrContains(value, '.')) return;
    has_decimal_point_ = !RE2::FullMatch(std::string(value), may_have_thousands);
    if (ambiguous_value_.empty()) ambiguous_value_ = value;
  }

  // `gap` is where the leaf's last space is.
  void NoteNumbersInNames(StringView frames, size_t gap) {
    repeats_a_stack_ |= !stacks_without_number_.insert(frames.substr(0, gap)).second;
    const size_t leaf = frames.rfind(';', gap) + 1;
    leaves_without_number_.insert(frames.substr(leaf, gap - leaf));
    for (const StringView caller : absl::StrSplit(frames.substr(0, leaf), ';')) {
      const size_t space = caller.rfind(' ');
      if (space != StringView::npos && ParseValue(caller.substr(space + 1)))
        callers_without_number_.insert(caller.substr(0, space));
    }
  }

  // A comparison has each stack once, and no caller that is a leaf's name with a number.
  bool NumbersAreInNames() const {
    return repeats_a_stack_ || std::ranges::any_of(callers_without_number_, [&](StringView name) {
             return leaves_without_number_.contains(name);
           });
  }

  // What one value loses is carried to the next that has a fraction.
  uint64_t Rounded(long double exact) {
    if (exact == std::floor(exact)) return static_cast<uint64_t>(exact);
    has_fractions_ = true;
    const long double whole = std::floor(exact + carried_ + 0.5L);
    carried_ += exact - whole;
    return static_cast<uint64_t>(whole);
  }

  long double carried_ = 0;
  bool has_fractions_ = false;
  bool has_decimal_point_ = false;
  StringView ambiguous_value_;
  Profile profile_{.target = {.description = "folded stacks"},
                   .modules = {{"[unknown]"}, {kKernelModule}}};
  uint64_t lost_ = 0;
  bool all_have_two_values_ = true;
  bool repeats_a_stack_ = false;
  absl::flat_hash_set<StringView> stacks_without_number_;
  absl::flat_hash_set<StringView> leaves_without_number_;
  absl::flat_hash_set<StringView> callers_without_number_;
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
    const StringView trimmed = absl::StripAsciiWhitespace(line);
    if (trimmed.empty() || IsComment(trimmed)) continue;
    // A line with no frames begins with the space before its value.
    const absl::Status status = reader.AddLine(absl::StripTrailingAsciiWhitespace(line));
    if (!status.ok())
      return absl::Status(status.code(),
                          absl::StrCat("as folded stacks, line ", number, " ", status.message()));
  }
  return std::move(reader).Finish();
}

}  // namespace pmuagent

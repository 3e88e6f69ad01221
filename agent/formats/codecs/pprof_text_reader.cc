#include "agent/formats/codecs/pprof_text_reader.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/formats/codecs/address_profile.h"

namespace pmuagent {
namespace {

using Numbers = std::vector<uint64_t>;

constexpr char kFirstLine[] =
    R"((heap profile:|\S+ profile: total \d|--- (contention|mutex|threadz|heapz)))";

// Goes through the lines that are not blank, without the spaces around them.
class Lines {
 public:
  explicit Lines(StringView text)
      : rest_(absl::StripPrefix(text, "\ufeff")),
        newline_(absl::StrContains(text, '\n') ? '\n' : '\r') {
    Advance();
  }

  const std::string& line() const { return line_; }
  StringView from_here() const { return from_here_; }
  bool done() const { return line_.empty(); }
  bool is_at_mappings() const { return line_ == "MAPPED_LIBRARIES:" || line_ == kMemoryMap; }

  void Advance() {
    for (line_.clear(); line_.empty() && !rest_.empty(); ++number_) {
      from_here_ = rest_;
      const StringView typed = rest_.substr(0, rest_.find(newline_));
      rest_.remove_prefix(std::min(rest_.size(), typed.size() + 1));
      line_ = std::string(absl::StripAsciiWhitespace(typed));
    }
    if (line_.empty()) from_here_ = {};
  }

  absl::Status Refuse(StringView why) const {
    return UsageError("as one of pprof's text profiles, line ", number_, " ", why);
  }

 private:
  static constexpr StringView kMemoryMap = "--- Memory map: ---";

  StringView rest_;
  char newline_;
  StringView from_here_;
  std::string line_;
  size_t number_ = 0;
};

// The number that fills each word; nothing if a word is something else.
std::optional<Numbers> NumbersIn(StringView text, const RE2& pattern) {
  Numbers numbers;
  for (const StringView word : absl::StrSplit(text, absl::ByAnyChar(" \t:[]"), absl::SkipEmpty())) {
    if (!RE2::FullMatch(std::string(word), pattern, RE2::CRadix(&numbers.emplace_back())))
      return std::nullopt;
    if (numbers.size() > kMaxStackDepth) break;  // Whoever takes them refuses so many.
  }
  return numbers;
}

std::optional<Numbers> DecimalsIn(StringView text) {
  static const RE2 decimal(R"(0*(\d+?))");
  return NumbersIn(text, decimal);
}

std::optional<Numbers> AddressesIn(StringView text) {
  static const RE2 address("(0x[[:xdigit:]]+)");
  return NumbersIn(text, address);
}

// Such a value makes its event's total too large, which is refused.
uint64_t Saturated(double value) {
  return value < 0x1p63 ? static_cast<uint64_t>(value) : uint64_t{1} << 63;
}

// A heap profiler samples once in `period` bytes on average, so it sees a block of `size` bytes
// with a probability of 1 - exp(-size / period).
Numbers Unsampled(uint64_t objects, uint64_t bytes, uint64_t period) {
  if (period <= 1) return {objects, bytes};
  if (objects == 0 || bytes == 0) return {0, 0};
  const auto count = static_cast<double>(objects);
  const auto space = static_cast<double>(bytes);
  const double factor = 1 / (1 - std::exp(-(space / count) / static_cast<double>(period)));
  return {Saturated(count * factor), Saturated(space * factor)};
}

// Go follows a record with a comment for each frame: `# 0xPC FUNCTION+0xOFFSET FILE:LINE`. They
// leave out the allocator's and the scheduler's own frames.
absl::StatusOr<Numbers> ReadGoFrames(Lines& lines, AddressProfile& profile) {
  static const RE2 frame(R"(#\s+0x([[:xdigit:]]+)(?:\s+(.+?)\+0x[[:xdigit:]]+\s+(.+):(\d+))?)");
  Numbers addresses;
  for (; lines.line().starts_with('#'); lines.Advance()) {
    uint64_t address = 0;
    Call call;
    std::string number;
    if (!RE2::FullMatch(lines.line(), frame, RE2::Hex(&address), &call.function, &call.file,
                        &number))
      continue;
    addresses.push_back(address);
    if (absl::SimpleAtoi(number, &call.line))
      RETURN_IF_ERROR(profile.Name(address, std::move(call)));
  }
  return addresses;
}

absl::StatusOr<LoadedProfile> Finish(const Lines& lines, AddressProfile profile) {
  static const RE2 another(absl::StrCat("(?m)^", kFirstLine));
  if (RE2::PartialMatch(std::string(lines.from_here()), another))
    return absl::UnimplementedError("it holds several profiles; give each in a file of its own");
  return std::move(profile).Finish(lines.from_here());
}

struct RecordForm {
  size_t number_count = 0;
  std::function<Numbers(const Numbers&)> values_of;
  bool is_java = false;  // Its frames are ids, and their names follow the records.
};

// A record is `NUMBERS @ RETURN_ADDRESSES`.
absl::StatusOr<LoadedProfile> ReadRecords(Lines& lines, AddressProfile profile,
                                          const RecordForm& form) {
  while (lines.line().starts_with('#')) lines.Advance();
  while (!lines.done() && !lines.is_at_mappings() && !lines.line().starts_with("---") &&
         !(form.is_java && lines.line().starts_with("0x"))) {
    const StringView line = lines.line();
    const size_t at = line.find('@');
    const std::optional<Numbers> numbers = DecimalsIn(line.substr(0, at));
    std::optional<Numbers> addresses = AddressesIn(line.substr(at + 1));
    if (at == StringView::npos || !numbers || numbers->size() != form.number_count || !addresses)
      return lines.Refuse("is not counts, an @ and addresses");
    if (!form.is_java) {
      std::erase(*addresses, 0);
      for (uint64_t& address : *addresses) --address;
    }
    lines.Advance();
    ASSIGN_OR_RETURN(const Numbers named, ReadGoFrames(lines, profile));
    RETURN_IF_ERROR(profile.Add(named.empty() ? *addresses : named, form.values_of(*numbers)));
  }
  return Finish(lines, std::move(profile));
}

absl::StatusOr<LoadedProfile> ReadCounts(Lines& lines, const std::string& what, uint64_t total) {
  lines.Advance();
  ASSIGN_OR_RETURN(LoadedProfile loaded, ReadRecords(lines, AddressProfile({{what, ""}}),
                                                     {1, [](const Numbers& one) { return one; }}));
  const uint64_t sum = loaded.profile.events.front().scaled_total;
  if (sum != total)
    return UsageError("its first line gives a total of ", total, ", but it has ", sum);
  return loaded;
}

// Its numbers are `OBJECTS: BYTES [OBJECTS: BYTES]`: what is in use, and all that was allocated.
absl::StatusOr<LoadedProfile> ReadHeap(Lines& lines) {
  static const RE2 header(R"(heap profile:([\d\s:\[\]]+)@\s*([a-z_2]+)(?:/(\d{1,18}))?)");
  std::string sums;
  std::string kind;
  std::string typed_period;
  RE2::FullMatch(lines.line(), header, &sums, &kind, &typed_period);
  const Numbers totals = DecimalsIn(sums).value_or(Numbers{});
  if (totals.size() != 4) return lines.Refuse("is not the totals, an @ and the kind of profile");
  uint64_t period = 0;
  if (!absl::SimpleAtoi(typed_period, &period)) period = 0;
  if (kind == "heap") period /= 2;  // Go writes twice its period.
  lines.Advance();
  const bool has_allocations =
      (totals[2] != 0 && totals[2] != totals[0]) || (totals[3] != 0 && totals[3] != totals[1]);
  const size_t checked = has_allocations ? 3 : 1;
  uint64_t listed_bytes = 0;
  const auto unsampled = [&](const Numbers& all) {
    listed_bytes += all[checked];
    Numbers values = has_allocations ? Unsampled(all[2], all[3], period) : Numbers{};
    for (const uint64_t in_use : Unsampled(all[0], all[1], period)) values.push_back(in_use);
    return values;
  };
  AddressProfile profile = has_allocations ? AddressProfile({{"alloc_objects", ""},
                                                             {"alloc_space", "bytes"},
                                                             {"inuse_objects", ""},
                                                             {"inuse_space", "bytes"}})
                                           : AddressProfile({{"objects", ""}, {"space", "bytes"}});
  ASSIGN_OR_RETURN(LoadedProfile loaded, ReadRecords(lines, std::move(profile), {4, unsampled}));
  if (listed_bytes < totals[checked]) {
    loaded.profile.warnings.push_back(
        absl::StrCat("a heap profile lists ", listed_bytes, " of the ", totals[checked],
                     " bytes in its first line, so it may be cut short"));
  }
  return loaded;
}

// The `KEY = VALUE` lines that follow the first.
struct Settings {
  bool is_java = false;
  std::string unit = "ns";
  uint64_t cycles_per_second = 0;
  uint64_t period = 1;
  uint64_t duration_ms = 0;
};

absl::StatusOr<Settings> ReadSettings(Lines& lines) {
  static const RE2 setting(R"(([\w/ ]*\w)\s*=\s*(\w+))");
  Settings settings;
  const std::map<std::string, uint64_t*> numbers = {{"cycles/second", &settings.cycles_per_second},
                                                    {"sampling period", &settings.period},
                                                    {"ms since reset", &settings.duration_ms}};
  std::string key;
  std::string value;
  for (lines.Advance(); RE2::FullMatch(lines.line(), setting, &key, &value); lines.Advance()) {
    if (key == "format") settings.is_java = value == "java";
    if (key == "resolution") settings.unit = value == "nanoseconds" ? "ns" : value;
    if (numbers.contains(key) && !absl::SimpleAtoi(value, numbers.at(key)))
      return lines.Refuse("does not end in a whole number");
  }
  settings.period = std::max<uint64_t>(settings.period, 1);  // Go writes 0 if it is turned off.
  return settings;
}

// Its numbers are the delay and the count, of one in `period` of the contentions.
absl::StatusOr<LoadedProfile> ReadContention(Lines& lines) {
  const bool is_from_go = lines.line() == "--- mutex:";
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings(lines));
  if (is_from_go && settings.period > 1) {
    return absl::UnimplementedError(
        "some versions of Go multiply a mutex profile's text by its sampling period, and the text "
        "does not say which wrote it; ask Go for the binary form, without debug=1");
  }
  const bool has_cycles = !settings.is_java && settings.cycles_per_second == 0;
  AddressProfile profile({{"contentions", ""}, {"delay", has_cycles ? "cycles" : settings.unit}});
  profile.set_duration_ns(Saturated(static_cast<double>(settings.duration_ms) * 1e6));
  const auto period = static_cast<double>(settings.period);
  const double per_unit =
      settings.cycles_per_second == 0 ? 1 : static_cast<double>(settings.cycles_per_second) / 1e9;
  const auto scaled = [=](const Numbers& numbers) {
    return Numbers{Saturated(static_cast<double>(numbers[1]) * period),
                   Saturated(static_cast<double>(numbers[0]) * period / per_unit)};
  };
  return ReadRecords(lines, std::move(profile), {2, scaled, settings.is_java});
}

// Its numbers are the bytes and the objects.
absl::StatusOr<LoadedProfile> ReadJavaHeap(Lines& lines) {
  constexpr uint64_t kPeriod = 512 << 10;
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings(lines));
  if (!settings.is_java) return lines.Refuse("does not follow `format = java`");
  return ReadRecords(
      lines, AddressProfile({{"inuse_objects", ""}, {"inuse_space", settings.unit}}),
      {2, [](const Numbers& numbers) { return Unsampled(numbers[1], numbers[0], kPeriod); }, true});
}

// The addresses of one thread, and then those of the thread that started it. Where a line has one
// address, a name may follow.
absl::StatusOr<Numbers> ReadThreadStack(Lines& lines, AddressProfile& profile) {
  static const RE2 frames(R"((?:PC:|creator:)?((?:\s*0x[[:xdigit:]]+)*)(?::\s*(.*))?)");
  Numbers stack;
  for (; !lines.done() && !lines.line().starts_with("---"); lines.Advance()) {
    std::string words;
    std::string name;
    RE2::FullMatch(lines.line(), frames, &words, &name);
    for (const uint64_t address : AddressesIn(words).value_or(Numbers{}))
      stack.push_back(stack.empty() ? address : address - 1);
    if (!name.empty() && !words.empty() && !stack.empty())
      RETURN_IF_ERROR(profile.Name(stack.back(), {name}));
  }
  return stack;
}

absl::StatusOr<LoadedProfile> ReadThreads(Lines& lines) {
  AddressProfile profile({{"thread", ""}});
  do lines.Advance();
  while (!lines.done() && !lines.line().starts_with("---"));
  Numbers previous;
  while (lines.line().starts_with("--- Thread ")) {
    lines.Advance();
    if (!absl::StrContains(lines.line(), "same as previous thread")) previous.clear();
    ASSIGN_OR_RETURN(const Numbers stack, ReadThreadStack(lines, profile));
    if (!stack.empty()) previous = stack;
    RETURN_IF_ERROR(profile.Add(previous, {1}));
  }
  return Finish(lines, std::move(profile));
}

}  // namespace

bool IsPprofText(StringView text) {
  static const RE2 first_line(absl::StrCat("^", kFirstLine));
  return RE2::PartialMatch(Lines(text.substr(0, 200)).line(), first_line);
}

absl::StatusOr<LoadedProfile> ReadPprofText(StringView text) {
  static const RE2 counts(R"((\S+) profile: total (\d+))");
  Lines lines(text);
  std::string what;
  if (uint64_t total = 0; RE2::FullMatch(lines.line(), counts, &what, &total))
    return ReadCounts(lines, what, total);
  if (lines.line().starts_with("heap profile:")) return ReadHeap(lines);
  if (lines.line().starts_with("--- heapz")) return ReadJavaHeap(lines);
  if (lines.line().starts_with("--- threadz")) return ReadThreads(lines);
  if (lines.line().starts_with("--- ")) return ReadContention(lines);
  return lines.Refuse("is not a header that we know");
}

}  // namespace pmuagent

#include "agent/formats/codecs/perf_script_reader.h"

#include <re2/re2.h>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/plan/events/planner.h"
#include "agent/profile/model/private_text.h"

namespace pmuagent {
namespace {

// `comm pid/tid [cpu] time: period event: rest`, of which `perf script -F` may leave some out.
struct SampleLine {
  static std::optional<SampleLine> Parse(StringView line) {
    static const RE2 with_time(
        R"((.*?)\s*?(?:(?:^|\s)(-?\d+)(?:/(-?\d+))?\s+)?(?:\[(\d+)\]\s+)?(?:[KUHGgMESp]{1,4}\s+)??(?:^|\b)(\d+\.\d+):(?:\s+(\d+))?(?:\s+([^\s\d]\S*):)?(?:\s+(.*))?)",
        RE2::Latin1);
    // One number before the event could be a thread or a period, so this form needs both.
    static const RE2 without_time(
        R"((.*?)\s+(-?\d+)(?:/(-?\d+))?\s+(?:\[(\d+)\]\s+)?()(\d+)\s+([a-z]\S*):(?:\s+(.*))?)",
        RE2::Latin1);
    if (!absl::StrContains(line, ": ") && !absl::EndsWith(line, ":")) return std::nullopt;
    SampleLine parsed;
    auto& [comm, pid, tid, cpu, time, period, event, rest] = parsed;
    for (const RE2* pattern : {&with_time, &without_time}) {
      if (RE2::FullMatch({line.data(), line.size()}, *pattern, &comm, &pid, &tid, &cpu, &time,
                         &period, &event, &rest))
        return parsed;
    }
    return std::nullopt;
  }

  std::string comm, pid, tid, cpu, time, period, event, rest;
};

// Without the marks of a quoted mail.
StringView Trimmed(StringView line) {
  line.remove_prefix(std::min(line.find_first_not_of("> \t"), line.size()));
  return absl::StripTrailingAsciiWhitespace(line);
}

auto LinesOf(StringView text) {
  return absl::StrSplit(absl::StripPrefix(text, "\ufeff"),
                        absl::StrContains(text, '\n') ? '\n' : '\r');
}

bool IsRemark(StringView line) {
  return line.empty() || absl::StartsWith(line, "#") || absl::StartsWith(line, "```") ||
         absl::StrContains(line, "PERF_RECORD_");
}

template <typename Number>
Number NumberOr(const std::string& text, Number otherwise) {
  Number number = 0;
  return absl::SimpleAtoi(text, &number) ? number : otherwise;
}

class PerfScriptReader {
 public:
  explicit PerfScriptReader(uint64_t step_ns) : step_ns_(step_ns) {}

  absl::Status AddLine(StringView line) {
    static const RE2 source_line(R"((.*):(\d+)(?: \(.*\))?|\S+\[[0-9a-f]+\])", RE2::Latin1);
    if (const auto known = frames_.find(line); known != frames_.end()) return Push(known->second);
    if (std::optional<SampleLine> header = SampleLine::Parse(line)) {
      RETURN_IF_ERROR(EndSample());
      sample_ = std::move(header);
      return absl::OkStatus();
    }
    if (!sample_) return absl::OkStatus();  // A prompt, or the words of a mail.
    if (const std::optional<uint32_t> location = ParseFrame(line))
      return Push(frames_[line] = *location);
    std::string file;
    std::string number;
    if (!RE2::FullMatch({line.data(), line.size()}, source_line, &file, &number))
      return UsageError("is neither a sample nor a frame");
    if (stack_.empty() || NumberOr(number, 0U) == 0) return absl::OkStatus();
    Location location = locations_[stack_.back()];
    location.calls.back().file = Printable(file);
    location.calls.back().line = NumberOr(number, 0U);
    stack_.back() = locations_.Intern(std::move(location));
    return absl::OkStatus();
  }

  absl::StatusOr<LoadedProfile> Finish(std::vector<std::string> warnings) && {
    RETURN_IF_ERROR(EndSample());
    profile_.warnings = std::move(warnings);
    profile_.modules = std::move(modules_).TakeAll();
    for (Module& module : profile_.modules) {
      if (module.path == "inlined") module.path = "[unknown]";
      module.is_kernel_image = module.path == kKernelModule;
    }
    profile_.locations = std::move(locations_).TakeAll();
    profile_.stacks = std::move(stacks_).TakeAll();
    profile_.tasks = std::move(tasks_).TakeAll();
    profile_.contexts = std::move(contexts_).TakeAll();
    profile_.samples = std::move(sums_).TakeAll();
    profile_.step_ns = first_s_ ? step_ns_ : 0;
    HideKernelLayout(profile_);
    RETURN_IF_ERROR(TotalForeignEvents(profile_));
    return LoadedProfile{std::move(profile_)};
  }

 private:
  // `address symbol+0x1c (file)`. A symbol may have spaces and brackets, and so may a file.
  std::optional<uint32_t> ParseFrame(StringView line) {
    static const RE2 frame(
        R"(([0-9a-f]{1,16})(?:\s+(.*?))??(?:\+0x[0-9a-f]+)?(?:\s+\(([/\[].*|inlined|[\w.+-]+\.(?:so|ko)[\w.]*)\))?)",
        RE2::Latin1);
    uint64_t address = 0;
    std::string symbol;
    std::string file;
    if (!RE2::FullMatch({line.data(), line.size()}, frame, RE2::Hex(&address), &symbol, &file))
      return std::nullopt;
    // Words such as "a" and "face" are hexadecimal too.
    if (file.empty() &&
        line.substr(0, line.find_first_of(" \t")).find_first_of("0123456789") == StringView::npos)
      return std::nullopt;
    const bool in_kernel = address >> 63 != 0 && (file != "[unknown]" || symbol != "[unknown]");
    if (file.empty()) file = "[unknown]";
    if (file.starts_with("[kernel.") || absl::StartsWith(BaseName(file), "vmlinux"))
      file = kKernelModule;
    if (symbol == "[unknown]") symbol.clear();
    return locations_.Intern(
        {.module = modules_.Intern({Printable(absl::StripSuffix(file, " (deleted)"))}),
         .address = address,
         .in_kernel = in_kernel,
         .calls = {{Printable(WithoutSecretsOfUrls(symbol))}}});
  }

  absl::Status Push(uint32_t location) {
    if (stack_.size() == kMaxStackDepth)
      return absl::OutOfRangeError(
          absl::StrCat("is deeper than the limit of ", kMaxStackDepth, " frames"));
    stack_.push_back(location);
    return budget_.Spend(sizeof(location) +
                         (locations_.size() - std::exchange(location_count_, locations_.size())) *
                             512);
  }

  // An inlined call is printed before the function that holds it, at the same address. perf also
  // calls a function inlined if its DWARF has another name for it than its symbol.
  std::vector<uint32_t> FromRoot() {
    std::vector<uint32_t> locations;
    for (auto index = stack_.rbegin(); index != stack_.rend(); ++index) {
      if (locations.empty() || modules_[locations_[*index].module].path != "inlined" ||
          locations_[*index].address != locations_[locations.back()].address) {
        locations.push_back(*index);
        continue;
      }
      Location holder = locations_[locations.back()];
      holder.calls.push_back(locations_[*index].calls.front());
      locations.back() = locations_.Intern(std::move(holder));
    }
    return locations;
  }

  absl::StatusOr<EvselId> EventOf(const SampleLine& line) {
    const std::string name = Printable(line.event.empty() ? "samples" : line.event);
    const auto known = std::ranges::find(profile_.events, name, &Event::name);
    if (known != profile_.events.end()) return known->id;
    if (profile_.events.size() == kMaxEvsels)
      return absl::OutOfRangeError(
          absl::StrCat("has more than the limit of ", kMaxEvsels, " events"));
    const bool is_time =
        !line.period.empty() && (name.starts_with("cpu-clock") || name.starts_with("task-clock"));
    Event& event = profile_.events.emplace_back(
        ForeignEvent(profile_.events.size(), name, is_time ? "ns" : ""));
    if (is_time) event.meaning = Meaning::kClock;
    return event.id;
  }

  uint32_t ContextAt(const std::string& time) {
    double seconds = 0;
    if (!absl::SimpleAtod(time, &seconds)) return kNoContext;
    first_s_ = first_s_.value_or(seconds);
    const auto time_ns = static_cast<uint64_t>(std::clamp(seconds - *first_s_, 0.0, 1e9) * 1e9);
    profile_.duration_ns = std::max(profile_.duration_ns, time_ns);
    return step_ns_ == 0 ? kNoContext : contexts_.Intern({time_ns - time_ns % step_ns_});
  }

  absl::Status EndSample() {
    if (!sample_) return absl::OkStatus();
    const SampleLine line = *std::exchange(sample_, std::nullopt);
    // Without call chains, the sampled instruction is on the sample's own line.
    if (const auto leaf = stack_.empty() ? ParseFrame(line.rest) : std::nullopt)
      RETURN_IF_ERROR(Push(*leaf));
    ASSIGN_OR_RETURN(const EvselId event, EventOf(line));
    const uint32_t pid = NumberOr(line.pid, 0U);
    const uint64_t period =
        std::min<uint64_t>(NumberOr<uint64_t>(line.period, 1), uint64_t{1} << 40);
    sums_.Add({tasks_.Intern({pid, NumberOr(line.tid, pid), Printable(line.comm)}),
               stacks_.Intern({FromRoot(), PA_WHOLE}),
               NumberOr(line.cpu, kUnknownCpu),
               event,
               {period, 1},
               ContextAt(line.time)});
    stack_.clear();
    return budget_.Spend(sizeof(Sample));
  }

  const uint64_t step_ns_;
  Profile profile_{.target = {.description = "a recording by perf"}};
  LoadBudget budget_;
  std::optional<SampleLine> sample_;
  std::vector<uint32_t> stack_;  // From the leaf.
  std::optional<double> first_s_;
  absl::flat_hash_map<StringView, uint32_t> frames_;  // Most lines come many times.
  size_t location_count_ = 0;
  Interner<Module> modules_;
  Interner<Location> locations_;
  Interner<Stack> stacks_;
  Interner<Task> tasks_;
  Interner<SampleContext> contexts_;
  SampleSums sums_;
};

}  // namespace

bool IsPerfScript(StringView text) {
  constexpr int kMostOtherLines = 20;
  int others = 0;
  if (absl::StrContains(text.substr(0, 4096), '\0')) return false;
  for (const StringView typed : LinesOf(text.substr(0, 1 << 20))) {
    const StringView line = Trimmed(typed);
    if (IsRemark(line)) continue;
    const bool is_folded = absl::StrContains(line, ';') && absl::ascii_isdigit(line.back());
    if (!is_folded && SampleLine::Parse(line)) return true;
    if (++others > kMostOtherLines) break;
  }
  return false;
}

bool HasFramesOfPerfScript(StringView text) {
  static const RE2 frame(R"((?m)^\t +[0-9a-f]+ \S|\s[0-9a-f]{12,16} [\w\[])", RE2::Latin1);
  return RE2::PartialMatch(std::string(text.substr(0, 4096)), frame);
}

// Other text may follow the last sample, as in a mail. Between samples it would hide a damaged one.
absl::StatusOr<LoadedProfile> ReadPerfScript(StringView text, uint64_t step_ns) {
  PerfScriptReader reader(step_ns);
  size_t number = 0;
  size_t first_other = 0;
  for (const StringView typed : LinesOf(text)) {
    ++number;
    const StringView line = Trimmed(typed);
    if (IsRemark(line)) continue;
    if (first_other != 0) {
      if (!SampleLine::Parse(line)) continue;
      return absl::UnimplementedError(
          absl::StrCat("as the output of `perf script`, line ", first_other,
                       " is neither a sample nor a frame; if a mailer has wrapped long lines, send "
                       "the text as an "
                       "attachment, and otherwise run `perf script` with no -F"));
    }
    const absl::Status status = reader.AddLine(line);
    if (absl::IsOutOfRange(status))
      return absl::OutOfRangeError(absl::StrCat("line ", number, " ", status.message()));
    if (!status.ok()) first_other = number;
  }
  std::vector<std::string> warnings;
  if (first_other != 0)
    warnings.push_back(
        absl::StrCat("the text from line ", first_other, " on is not perf's, and is left out"));
  return std::move(reader).Finish(std::move(warnings));
}

}  // namespace pmuagent

#include "agent/profile/model/names.h"

#include <re2/re2.h>

#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "agent/base/clone_suffixes.h"
#include "agent/base/text.h"

namespace pmuagent {
namespace {

// These have one name and one file. Between recordings, a line may differ because of an edit.
bool NeedStartLines(const std::vector<Call*>& calls, bool are_of_one_recording) {
  std::set<uint32_t> lines;
  for (const Call* call : calls) {
    if (call->needs_start_line) return true;
    if (call->start_line != 0) lines.insert(call->start_line);
  }
  return are_of_one_recording && lines.size() > 1;
}

StringView LastParts(StringView path, size_t count) {
  size_t slash = path.size();
  while (count-- > 0) {
    if (slash == 0 || (slash = path.rfind('/', slash - 1)) == StringView::npos) return path;
  }
  return path.substr(slash + 1);
}

size_t PartsThatTellApart(const std::set<StringView>& paths) {
  size_t parts = 0;
  for (std::set<StringView> ends; ends.size() < paths.size();) {
    ends.clear();
    ++parts;
    for (const StringView path : paths) ends.insert(LastParts(path, parts));
  }
  return parts;
}

void AppendNamesAt(const Profile& profile, const Location& location, bool with_inlined_calls,
                   FrameNames::Namer name, std::vector<std::string>& names) {
  names.push_back(
      absl::StrCat(FoldedName(name(profile, location)), location.in_kernel ? kKernelSuffix : ""));
  for (size_t depth = 1; with_inlined_calls && depth < location.calls.size(); ++depth) {
    const Call& call = location.calls[depth];
    if (!call.function.empty()) names.push_back(FoldedName(NameOf(call)));
  }
}

}  // namespace

std::string NameOf(const Subject& subject) {
  if (subject.kind == Subject::kOther) return subject.description;
  const std::string& line = subject.command_line.empty() ? subject.program : subject.command_line;
  return absl::StrCat(subject.kind == Subject::kPartOfRuns ? "a part of " : "",
                      subject.kind == Subject::kTargetOfTool ? "the target of " : "",
                      line.empty() ? "several commands" : "`" + line + "`",
                      subject.description.empty() ? "" : ", ", subject.description);
}

std::string CacheLineName(uint64_t line) {
  return line == 0 ? kManyLines : absl::StrCat("0x", absl::Hex(line));
}

std::string NameOf(const Call& call) {
  if (!call.is_known_by_file() || call.function.empty()) return call.function;
  return absl::StrCat(call.function, " (",
                      call.file.empty() ? "C function" : LastParts(call.file, call.telling_parts),
                      call.needs_start_line ? absl::StrCat(":", call.start_line) : "", ")");
}

std::string ModuleName(const Profile& profile, const Location& location) {
  return std::string(BaseName(profile.modules[location.module].path));
}

std::string SymbolName(const Profile& profile, const Location& location) {
  if (!location.calls.front().function.empty()) return NameOf(location.calls.front());
  const std::string module = ModuleName(profile, location);
  const StringView bare = absl::StripSuffix(absl::StripPrefix(module, "["), "]");
  if (location.in_kernel && location.address == 0) return absl::StrCat("[", bare, "]");
  return absl::StrCat("[", bare, "+0x", absl::Hex(location.address), "]");
}

std::string FunctionName(const Profile& profile, const Location& location) {
  if (location.offset_in_function == 0) return SymbolName(profile, location);
  Location start = location;
  start.address -= start.offset_in_function;
  return SymbolName(profile, start);
}

SourceFileNames::SourceFileNames(const Profile& profile) {
  std::map<StringView, std::set<StringView>> namesakes;
  for (const Location& location : profile.locations) {
    for (const Call& call : location.calls) namesakes[BaseName(call.file)].insert(call.file);
  }
  for (const auto& [name, paths] : namesakes) parts_by_name_[name] = PartsThatTellApart(paths);
}

StringView SourceFileNames::Of(StringView path) const {
  const auto parts = parts_by_name_.find(BaseName(path));
  return LastParts(path, parts != parts_by_name_.end() ? parts->second : 1);
}

std::string WithoutCloneSuffix(const Call& call) {
  static const RE2 suffix(
      absl::StrCat(R"(( \[clone [^\]]*\]|)", kWholeCopySuffix, "|", kSplitPartSuffix, ")+$"));
  std::string name = call.function;
  if (!call.file.ends_with(".go") && !call.is_known_by_file()) RE2::Replace(&name, suffix, "");
  return name;
}

void TellNamesakesApart(std::vector<Location>& locations, bool are_of_one_recording) {
  using CallsByFile = std::map<StringView, std::vector<Call*>>;
  std::map<std::pair<StringView, StringView>, CallsByFile> namesakes;
  for (Location& location : locations) {
    for (Call& call : location.calls) {
      if (call.is_known_by_file() && !call.file.empty())
        namesakes[{call.function, BaseName(call.file)}][call.file].push_back(&call);
    }
  }
  for (const auto& [key, files] : namesakes) {
    std::set<StringView> paths;
    for (const auto& [file, calls] : files) paths.insert(file);
    const size_t parts = PartsThatTellApart(paths);
    for (const auto& [file, calls] : files) {
      const bool with_lines = NeedStartLines(calls, are_of_one_recording);
      if (parts == 1 && !with_lines) continue;
      for (Call* call : calls) {
        call->telling_parts = std::min<size_t>(parts, UINT16_MAX);
        call->needs_start_line = with_lines && call->start_line != 0;
      }
    }
  }
}

std::string WithoutThreadNumber(StringView comm) {
  const size_t last_other = comm.find_last_not_of("0123456789");
  if (last_other + 1 == comm.size()) return std::string(comm);
  const size_t last_kept = comm.find_last_not_of("0123456789-_/#:. ");
  return std::string(last_kept == StringView::npos ? comm : comm.substr(0, last_kept + 1));
}

absl::Status NoSuchFunction(const Profile& profile, StringView name) {
  constexpr size_t kMostSuggestions = 5;
  std::set<std::string> all;
  std::set<std::string> longer;
  std::set<uint32_t> stacks;
  for (const Sample& sample : profile.samples) stacks.insert(sample.stack);
  std::set<uint32_t> sampled;
  for (const uint32_t stack : stacks)
    sampled.insert(profile.stacks[stack].locations.begin(), profile.stacks[stack].locations.end());
  for (const uint32_t location : sampled) {
    const std::string function = FunctionName(profile, profile.locations[location]);
    if (longer.size() < kMostSuggestions &&
        absl::StrContains(absl::AsciiStrToLower(function), absl::AsciiStrToLower(name)))
      longer.insert(function);
    all.insert(function);
  }
  const std::string hint = longer.empty() ? SuggestNearest(name, {all.begin(), all.end()})
                                          : "; did you mean " + absl::StrJoin(longer, " or ") + "?";
  return UsageError("no sample is in a function called '", name, "'",
                    hint.empty() ? "; take a name from the report's symbol column" : hint);
}

std::string FoldedName(StringView name) { return absl::StrReplaceAll(name, {{";", ":"}}); }

std::vector<std::string> FrameNamesOf(const Profile& profile, const Stack& stack) {
  std::vector<std::string> names;
  if (!stack.complete()) names.emplace_back(kTruncated);
  for (const uint32_t location : stack.locations)
    AppendNamesAt(profile, profile.locations[location], true, SymbolName, names);
  return names;
}

FrameNames::FrameNames(const Profile& profile, bool with_inlined_calls, Namer name) {
  for (const Location& location : profile.locations)
    AppendNamesAt(profile, location, with_inlined_calls, name, by_location_.emplace_back());
}

std::vector<StringView> FrameNames::Of(const Stack& stack) const {
  std::vector<StringView> names;
  if (!stack.complete()) names.emplace_back(kTruncated);
  for (const uint32_t location : stack.locations) {
    names.insert(names.end(), by_location_[location].begin(), by_location_[location].end());
  }
  return names;
}

}  // namespace pmuagent

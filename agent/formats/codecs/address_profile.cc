#include "agent/formats/codecs/address_profile.h"

#include <re2/re2.h>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {
namespace {

// A line is as in /proc/PID/maps, or else just `START-END: PATH` and perhaps `(@OFFSET)`.
std::vector<MappedRange> RangesIn(StringView trailer) {
  static const RE2 brief(R"(([[:xdigit:]]+)-([[:xdigit:]]+): +(\S+))");
  static const RE2 offset(R"(\(@([[:xdigit:]]+)\))");
  std::vector<MappedRange> ranges;
  for (const StringView typed :
       absl::StrSplit(trailer, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    const std::string line(absl::StripAsciiWhitespace(typed));
    MappedRange range;
    if (const std::vector<MappedRange> full = ParseMappedRanges(line); !full.empty()) {
      if (full.front().is_code) ranges.push_back(full.front());
    } else if (RE2::PartialMatch(line, brief, RE2::Hex(&range.start), RE2::Hex(&range.end),
                                 &range.path)) {
      RE2::PartialMatch(line, offset, RE2::Hex(&range.offset));
      ranges.push_back(std::move(range));
    }
  }
  return ranges;
}

}  // namespace

AddressProfile::AddressProfile(std::initializer_list<std::pair<StringView, StringView>> columns) {
  Profile& profile = loaded_.profile;
  for (const auto& [name, unit] : columns)
    profile.events.push_back(ForeignEvent(profile.events.size(), Printable(name), Printable(unit)));
  if (columns.size() > 1) profile.preferred_event = profile.events.back().name;
}

absl::Status AddressProfile::Add(const std::vector<uint64_t>& addresses,
                                 const std::vector<uint64_t>& values) {
  if (addresses.size() > kMaxStackDepth)
    return absl::OutOfRangeError(
        absl::StrCat("a stack is deeper than the limit of ", kMaxStackDepth, " frames"));
  const uint32_t known = addresses_.size();
  std::vector<uint32_t> locations;
  for (size_t index = addresses.size(); index-- > 0;)
    locations.push_back(addresses_.Intern(addresses[index]));
  const uint32_t stack_index = stacks_.Intern({locations, PA_WHOLE});
  Profile& profile = loaded_.profile;
  const uint64_t samples = profile.events.front().name == "samples" ? values.front() : 0;
  for (const Event& event : profile.events) {
    if (values[event.id] != 0)
      profile.samples.push_back(
          {0, stack_index, kUnknownCpu, event.id, {values[event.id], samples}});
  }
  return budget_.Spend(80 * values.size() + sizeof(uint32_t) * addresses.size() +
                       size_t{256} * (addresses_.size() - known));
}

absl::Status AddressProfile::Name(uint64_t address, Call call) {
  call.function = Printable(call.function);
  call.file = Printable(call.file);
  const size_t bytes = 256 + 2 * (call.function.size() + call.file.size());
  return budget_.Spend(names_.emplace(address, std::move(call)).second ? bytes : 0);
}

// A line is `0xID NAME`, and then perhaps `(FILE:LINE)` or `(LIBRARY)`.
absl::Status AddressProfile::ReadJavaNames(StringView trailer) {
  static const RE2 named(R"(\s*0x([[:xdigit:]]+)\s+(.*?)(?:\s+\(([^()]*?)(?::(-?\d+))?\))?\s*)");
  for (const StringView line :
       absl::StrSplit(trailer, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    uint64_t id = 0;
    Call call;
    std::string number;
    if (!RE2::FullMatch(std::string(line), named, RE2::Hex(&id), &call.function, &call.file,
                        &number))
      continue;
    if (!absl::SimpleAtoi(number, &call.line)) call.line = 0;
    RETURN_IF_ERROR(Name(id, std::move(call)));
  }
  return absl::OkStatus();
}

// Turns addresses into offsets in the mapped files.
void AddressProfile::PlaceLocations(StringView trailer) {
  Profile& profile = loaded_.profile;
  const std::vector<MappedRange> ranges = RangesIn(trailer);
  std::map<uint64_t, uint32_t> by_end;
  for (const MappedRange& range : ranges) {
    by_end[range.end] = profile.modules.size();
    loaded_.unnamed.push_back({by_end[range.end]});
    profile.modules.push_back(
        {.path = range.path.empty() ? "[anon]" : Printable(range.path), .inode = range.inode});
  }
  profile.target.description =
      ranges.empty() ? "an unnamed program" : std::string(BaseName(profile.modules.front().path));
  profile.tasks.push_back({.comm = ranges.empty() ? "" : profile.target.description});
  profile.modules.push_back({"[unknown]"});
  for (const uint64_t address : std::move(addresses_).TakeAll()) {
    const auto name = names_.find(address);
    Location location{.module = static_cast<uint32_t>(ranges.size()),
                      .address = address,
                      .calls = {name != names_.end() ? name->second : Call{}}};
    const auto next = by_end.upper_bound(address);
    if (next != by_end.end() && ranges[next->second].start <= address) {
      location.module = next->second;
      location.address += ranges[next->second].offset - ranges[next->second].start;
    }
    profile.locations.push_back(std::move(location));
  }
}

absl::StatusOr<LoadedProfile> AddressProfile::Finish(StringView trailer) && {
  RETURN_IF_ERROR(budget_.Spend(trailer.size() * 32));
  RETURN_IF_ERROR(ReadJavaNames(trailer));
  PlaceLocations(trailer);
  loaded_.profile.stacks = std::move(stacks_).TakeAll();
  RETURN_IF_ERROR(TotalForeignEvents(loaded_.profile));
  return std::move(loaded_);
}

}  // namespace pmuagent

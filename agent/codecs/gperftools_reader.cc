#include "agent/codecs/gperftools_reader.h"

#include <map>

#include "agent/base/byte_reader.h"
#include "agent/base/text.h"
#include "agent/process/proc_fs.h"

namespace pmuagent {
namespace {

// Turns addresses into offsets in the mapped files.
void PlaceLocations(const std::vector<uint64_t>& addresses, StringView maps,
                    LoadedProfile& loaded) {
  Profile& profile = loaded.profile;
  const std::vector<MappedRange> ranges = ParseExecutableRanges(maps);
  std::map<uint64_t, uint32_t> by_end;
  for (const MappedRange& range : ranges) {
    by_end[range.end] = profile.modules.size();
    loaded.unnamed.push_back({by_end[range.end], range.inode});
    profile.modules.push_back({range.path.empty() ? "[anon]" : Printable(range.path)});
  }
  profile.target =
      ranges.empty() ? "an unnamed program" : std::string(BaseName(profile.modules.front().path));
  profile.tasks.push_back({.comm = ranges.empty() ? "" : profile.target});
  profile.modules.push_back({"[unknown]"});
  for (const uint64_t address : addresses) {
    Location location{
        .module = static_cast<uint32_t>(ranges.size()), .address = address, .calls = {Call{}}};
    const auto next = by_end.upper_bound(address);
    if (next != by_end.end() && ranges[next->second].start <= address) {
      location.module = next->second;
      location.address += ranges[next->second].offset - ranges[next->second].start;
    }
    profile.locations.push_back(std::move(location));
  }
}

}  // namespace

bool IsGperftoolsProfile(StringView bytes) {
  return ByteReader(bytes).Read<std::array<uint64_t, 3>>() == std::array<uint64_t, 3>{0, 3, 0};
}

absl::StatusOr<LoadedProfile> ReadGperftoolsProfile(StringView bytes) {
  ByteReader reader(bytes);
  const uint64_t period_us = reader.Read<std::array<uint64_t, 5>>()[3];
  LoadedProfile loaded;
  Profile& profile = loaded.profile;
  profile.events = {ForeignEvent(0, "samples", ""), ForeignEvent(1, "cpu", "ns")};
  profile.preferred_event = "cpu";
  LoadBudget budget;
  Interner<uint64_t> addresses;
  Interner<Stack> stacks;
  for (;;) {
    const auto [count, depth] = reader.Read<std::array<uint64_t, 2>>();
    if (depth > kMaxStackDepth || count > UINT32_MAX || period_us > 1'000'000)
      return UsageError("it is damaged");
    ByteReader frames(reader.Bytes(depth * sizeof(uint64_t)));
    if (!reader.ok()) return UsageError("it is cut short");
    if (count == 0) break;  // The trailer.
    const uint32_t known = addresses.size();
    Stack stack{std::vector<uint32_t>(depth), PA_WHOLE};
    for (size_t index = 0; index < depth; ++index) {
      stack.locations[depth - 1 - index] =
          addresses.Intern(frames.Read<uint64_t>() - (index == 0 ? 0 : 1));
    }
    RETURN_IF_ERROR(budget.Spend(160 + (addresses.size() - known) * 256));
    const uint32_t index = stacks.Intern(std::move(stack));
    profile.samples.push_back({0, index, kUnknownCpu, 0, {count, count}});
    profile.samples.push_back({0, index, kUnknownCpu, 1, {count * period_us * 1000, count}});
  }
  profile.stacks = std::move(stacks).TakeAll();
  RETURN_IF_ERROR(budget.Spend(reader.remaining() * 16));
  PlaceLocations(std::move(addresses).TakeAll(), reader.Bytes(reader.remaining()), loaded);
  RETURN_IF_ERROR(TotalForeignEvents(profile));
  return loaded;
}

}  // namespace pmuagent

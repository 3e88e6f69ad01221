#include "agent/profile/model/output_size.h"

#include <absl/container/flat_hash_set.h>

#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

struct SpeltSize {
  void Add(const std::string& name) {
    constexpr size_t kOrdinaryNameBytes = 8192;
    bytes += name.size() + 1;
    of_long_names += name.size() > kOrdinaryNameBytes ? name.size() : 0;
  }
  void Add(const SpeltSize& other) {
    bytes += other.bytes;
    of_long_names += other.of_long_names;
  }

  uint64_t bytes = 0;
  uint64_t of_long_names = 0;
};

}  // namespace

absl::Status CheckSizeSpeltOut(const Profile& profile) {
  constexpr uint64_t kMostGib = 16;
  constexpr uint64_t kMostMibOfLongNames = 128;
  std::vector<SpeltSize> of_location;
  of_location.reserve(profile.locations.size());
  for (const Location& location : profile.locations) {
    SpeltSize& size = of_location.emplace_back();
    for (const auto& call : location.calls)
      size.Add(call.function.empty() ? profile.modules[location.module].path : NameOf(call));
  }
  SpeltSize total;
  absl::flat_hash_set<std::pair<uint32_t, uint32_t>> seen;
  for (const Sample& sample : profile.samples) {
    if (!seen.emplace(sample.task, sample.stack).second) continue;
    total.Add(profile.tasks[sample.task].comm);
    for (const uint32_t location : profile.stacks[sample.stack].locations)
      total.Add(of_location[location]);
    if (total.bytes >> 30 >= kMostGib || total.of_long_names >> 20 >= kMostMibOfLongNames) {
      return UsageError(
          "spelt out, the stacks would pass the limit of ", kMostGib, " GiB, or of ",
          kMostMibOfLongNames,
          " MiB in names longer than 8 KiB; filter them, or write the table, .pb.gz or .html");
    }
  }
  return absl::OkStatus();
}

}  // namespace pmuagent

#include "agent/collect/tracing/call_histograms.h"

#include "agent/base/text.h"

namespace pmuagent {
namespace {

using MemberPlaces = std::map<uint32_t, EvselId>;  // By their place in a bucket, less one.

Distribution ReadColumn(const pa_traced_function& function, uint32_t column,
                        const MemberPlaces& members) {
  Distribution distribution;
  for (const pa_call_bucket& stored : function.buckets) {
    if (stored.counts[column] == 0) continue;
    const uint64_t index = &stored - function.buckets;
    const uint64_t shift = index < 16 ? 0 : index / 8 - 1;
    const uint64_t low = (index - 8 * shift) << shift;
    Distribution::Bucket bucket{low, low + (uint64_t{1} << shift), stored.counts[column],
                                stored.sums[column]};
    for (const auto& [place, id] : members)
      bucket.members.Add(
          id, {stored.sums_at_this_latency[place], bucket.count - stored.without_counts});
    distribution.Add(std::move(bucket));
  }
  return distribution;
}

}  // namespace

std::vector<TracedFunction> ReadCallHistograms(const BpfObject& bpf,
                                               const std::vector<ProbedFunction>& names,
                                               Profile& profile) {
  const pa_settings& settings = bpf.settings();
  const std::span<const uint16_t> measured(settings.call_members, settings.call_member_count);
  MemberPlaces members;
  for (const Event& event : profile.events) {
    if (!event.Counted()) continue;
    const auto place = std::find(measured.begin(), measured.end(), event.id);
    if (place == measured.end()) {
      profile.warnings.push_back(
          event.name +
          " cannot be told apart by thread or privilege level, so it is not shown for each call");
    } else if (event.coverage < 1 || event.throttles != 0) {
      profile.warnings.push_back(event.name +
                                 " was not counting all the time, so it is not shown for each "
                                 "call; name fewer events, or pin them with :D");
    } else {
      members[place - measured.begin()] = event.id;
    }
  }
  std::vector<TracedFunction> functions;
  for (const pa_traced_function& stored : bpf.Array<pa_traced_function>("traced_functions")) {
    const ProbedFunction& name = names[functions.size()];
    TracedFunction& function = functions.emplace_back(
        TracedFunction{Printable(name.name), Printable(name.binary), 0, stored.too_deep,
                       stored.without_room, 0, ReadColumn(stored, 0, members)});
    function.unfinished =
        stored.entries - function.latency.count() - stored.too_deep - stored.without_room;
    for (const pa_call_bucket& bucket : stored.buckets)
      function.without_counts += bucket.without_counts;
    for (const auto& [place, id] : members) function.events[id] = ReadColumn(stored, place + 1, {});
  }
  return functions;
}

}  // namespace pmuagent

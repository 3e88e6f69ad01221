// How a window is laid out in Pyroscope, which keeps only stacks, sample types and labels. The
// daemon splits windows into series this way, and `report` puts a profile together again.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "agent/fleet/settings.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

inline constexpr char kProfileName[] = "pmu";
// The label with the names and the groups of a series' events: `{cycles instructions} {cs}`.
inline constexpr char kEventsLabel[] = "event_groups";
// The sample type of a profile that only keeps a place for its series.
inline constexpr char kReservationType[] = "reserved";

// Well inside Pyroscope's defaults. The bytes are those of a profile before it is gzipped.
struct PushLimits {
  size_t samples_per_profile = 15'000;
  size_t bytes_per_profile = 1 << 20;
};

// The body of push.v1.PusherService/Push, with one profile of one series. A server takes or refuses
// each series of a request on its own, and its answer does not say which it took.
struct PushRequest {
  LabelSet labels;
  uint64_t time_ns = 0;
  std::string body;
  std::vector<Sample> samples;
};

// The same window always gives the same requests, in the same order.
class WindowSeries {
 public:
  // `host_labels` are for the counts that have no task.
  WindowSeries(Profile window, const LabelSet& host_labels, const PushLimits& limits = {});

  // There is one for each set of the tasks' labels, or more where that passes a limit.
  std::vector<PushRequest> Requests();
  // For the samples of series that the server had no room for.
  std::vector<PushRequest> Overflow(const std::vector<Sample>& samples);
  // It has no count of any event, and makes the server keep room for the overflow's series.
  PushRequest Reservation() const;
  // One of the profile types that a request has a count of, as a query names it.
  std::string ProfileTypeOf(const PushRequest& request) const;

 private:
  LabelSet WithCommonLabels(LabelSet labels) const;
  LabelSet OverflowLabels() const;
  void AddParts(const LabelSet& labels, std::span<const Sample> samples, uint64_t& time_ns,
                std::vector<PushRequest>& requests);

  Profile window_;
  const LabelSet host_labels_;
  const PushLimits limits_;
  const std::map<LabelSet, std::vector<Sample>> series_;
};

// Takes the comm, [truncated] and [lost] off the roots of a profile that the server has returned,
// and marks the kernel's frames. Its tasks get these labels.
void RestoreTasks(Profile& profile, const LabelSet& labels);

// The events that a value of kEventsLabel describes, with nothing counted.
std::vector<Event> EventsOfLabel(StringView value);

}  // namespace pmuagent

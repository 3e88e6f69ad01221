// What a perf.data file says of its events and its host. In a file that is in the header and the
// sections after the data, and in a pipe it is in the first records.
#pragma once

#include <linux/perf_event.h>

#include <absl/container/flat_hash_map.h>

#include "agent/base/byte_reader.h"
#include "agent/profile/model/profile.h"
#include "agent/profile/model/subject.h"

namespace pmuagent {

struct PerfEvent {
  perf_event_attr attr{};
  std::string name;                // Empty until a description gives it.
  std::optional<uint32_t> leader;  // The index of its group's first event.

  // perf adds a `dummy` event for the records that are not samples.
  bool IsDummy() const {
    return attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY;
  }
};

// Every method takes bytes that are not trusted, and ignores what is damaged.
class PerfHeader {
 public:
  // `ids` are the kernel's, by which records name the event. Returns false past the limit on
  // events.
  bool AddEvent(StringView attr, StringView ids);
  void AddFeature(uint64_t number, StringView content);
  // These take a whole record.
  void AddBuildId(StringView record);
  void UpdateEvent(StringView record);

  const std::vector<PerfEvent>& events() const { return events_; }
  std::optional<uint32_t> IndexOfId(uint64_t id) const;
  // Empty if the file has none for that path.
  std::string BuildIdOf(const std::string& path) const;
  const Host& host() const { return host_; }
  // What to add to a sample's time for that of the wall clock; 0 if it is not known.
  uint64_t wall_offset_ns() const { return wall_offset_ns_; }
  bool has_only_counts() const { return has_only_counts_; }
  bool is_part_of_folder() const { return is_part_of_folder_; }

  // Each event at its index, with no counts yet.
  std::vector<Event> DescribeEvents() const;
  Subject Target() const;
  std::string DescribeSampling() const;

 private:
  void ReadEventDescriptions(ByteReader& reader);
  void ReadGroups(ByteReader& reader);
  HostPmu& PmuNamed(const std::string& name);
  std::string PmuNameOf(const perf_event_attr& attr) const;

  std::vector<PerfEvent> events_;
  absl::flat_hash_map<uint64_t, uint32_t> indexes_by_id_;
  std::map<std::string, std::string> build_ids_;
  std::map<uint32_t, std::string> pmu_names_;  // By type.
  std::vector<std::string> command_;
  Host host_;
  uint64_t wall_offset_ns_ = 0;
  bool has_only_counts_ = false;
  bool is_part_of_folder_ = false;
};

}  // namespace pmuagent

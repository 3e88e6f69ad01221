// Builds a profile from stacks of addresses, which is what pprof's formats from before protobuf
// hold.
#pragma once

#include <initializer_list>
#include <map>
#include <vector>

#include "agent/profile/model/reading.h"

namespace pmuagent {

class AddressProfile {
 public:
  // Takes the name and the unit of each column. The last one is the default.
  explicit AddressProfile(std::initializer_list<std::pair<StringView, StringView>> columns);

  // The leaf comes first, and there is a value for each column.
  absl::Status Add(const std::vector<uint64_t>& addresses, const std::vector<uint64_t>& values);
  absl::Status Name(uint64_t address, Call call);
  void set_duration_ns(uint64_t duration_ns) { loaded_.profile.duration_ns = duration_ns; }

  // `trailer` is the text after the samples: the process's mappings, or the names of Java frames.
  absl::StatusOr<LoadedProfile> Finish(StringView trailer) &&;

 private:
  absl::Status ReadJavaNames(StringView trailer);
  void PlaceLocations(StringView trailer);

  LoadedProfile loaded_;
  LoadBudget budget_;
  Interner<uint64_t> addresses_;
  Interner<Stack> stacks_;
  std::map<uint64_t, Call> names_;
};

}  // namespace pmuagent

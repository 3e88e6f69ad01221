// Stores in pprof's comments what pprof has no field for: the groups, the totals and the hosts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent::pprof {

inline constexpr int kFormatVersion = 1;

struct Column {
  EvselId id = 0;
  std::string type;  // Of its samples.
  uint64_t sum = 0;  // Of their values, by which a reader knows that they are all there.
};

std::vector<std::string> WriteComments(const Profile& profile, const std::vector<Column>& columns);

struct Description {
  Profile profile;  // Without its samples.
  std::vector<Column> columns;
  int runs = 0;  // More than one if another tool has merged several files.
};

// Nothing if the file is not ours. An error's message is the cause alone.
absl::StatusOr<std::optional<Description>> ReadComments(const std::vector<StringView>& comments);

}  // namespace pmuagent::pprof

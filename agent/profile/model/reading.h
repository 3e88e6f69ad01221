// The limits and the result that all readers of profile files share. A reader gets a file's bytes,
// which are not trusted. It returns a whole profile, or else the cause without the file's name.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

inline constexpr size_t kMaxFileBytes = 256 << 20;  // Also once it is unpacked, except for pprof.
inline constexpr size_t kMaxLoadedBytes = 1 << 30;
inline constexpr size_t kMaxStackDepth = 16384;

// Nothing bounds the pprof files that pmuagent writes but the memory that it had, so those are
// read for as long as this machine's lasts.
size_t MostBytesOfPprof();
absl::StatusOr<std::string> UnpackProfile(StringView gzipped);

// A small file can refer to one long name a million times, so memory is counted as it is spent.
class LoadBudget {
 public:
  void RaiseTo(size_t bytes) { most_ = std::max(most_, bytes); }

  absl::Status Spend(size_t bytes) {
    spent_ += bytes;
    return spent_ <= most_
               ? absl::OkStatus()
               : absl::OutOfRangeError(absl::StrCat("it would take more than the limit of ",
                                                    most_ >> 20, " MiB to load"));
  }

 private:
  size_t most_ = kMaxLoadedBytes;
  size_t spent_ = 0;
};

// A module whose locations have no names yet. With no build id, only the inode can vouch for a
// file.
struct UnnamedModule {
  uint32_t module = 0;
  bool was_searched = false;  // The agent has named all that its own host could.
};

struct LoadedProfile {
  Profile profile;
  std::vector<UnnamedModule> unnamed;
};

// Another tool's event: alone in its group, so that it gets no ratio.
Event ForeignEvent(EvselId id, const std::string& name, std::string unit);

// Sets the books of such events from the samples and `scaled_lost`.
absl::Status TotalForeignEvents(Profile& profile);

}  // namespace pmuagent

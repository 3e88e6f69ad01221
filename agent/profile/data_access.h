// What a profile keeps of a sample's data address, and the cache lines that threads seem to fight
// over. The symbolizer and the reader of perf.data store it, and the reports read it.
#pragma once

#include "agent/profile/histogram.h"

namespace pmuagent {

inline constexpr uint64_t kCacheLineBytes = 64;
inline constexpr char kNoAddress[] = "[no address]";
inline constexpr char kManyLines[] = "[many]";

struct DataAccess {
  // Nothing for a sample that has no address.
  static std::optional<DataAccess> Of(const Profile& profile, const Sample& sample);
  SampleContext ToContext() const;

  std::string name;        // A variable's, or else `[heap]`, `[stack]`, `[anon]` or a file's.
  uint64_t line = 0;       // The cache line's address. 0 if there were too many lines to keep.
  uint64_t offsets = 0;    // A bit for each byte of the line at which an access began.
  bool may_write = false;  // The event says that it was a store, or says nothing.
};

std::string CacheLineName(uint64_t line);

// A cache line that several threads of a process have written, on several CPUs and each at offsets
// of its own.
struct SharedLine {
  uint32_t pid = 0;
  uint64_t line = 0;
  std::set<std::string> names;
  std::set<uint32_t> cpus;
  std::map<uint32_t, uint64_t> offsets_by_thread;
  Columns counts;
};

// The heaviest first.
std::vector<SharedLine> FindFalseSharing(const Profile& profile,
                                         const std::vector<EvselId>& order_by);

// The numbers of the bits that are set.
std::vector<int> OffsetsIn(uint64_t offsets);

bool HasDataAddresses(const Profile& profile);

}  // namespace pmuagent

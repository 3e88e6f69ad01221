// The data that samples have touched, before variables have names. The places are numbered, within
// a bound.
#pragma once

#include <bit>

#include "agent/base/interner.h"
#include "agent/profile/model/profile.h"
#include "agent/target/process/data_place.h"

namespace pmuagent {

struct RawAccess {
  std::string region;
  uint32_t file = 0;           // 0 unless it may be a variable of that file,
  uint64_t first_address = 0;  // between these addresses of its symbols.
  uint64_t last_address = 0;
  uint64_t line = 0;
  uint64_t offsets = 0;
  bool may_write = false;

  PMUAGENT_KEY(RawAccess, region, file, first_address, last_address, line, offsets, may_write)
};

class RawAccesses {
 public:
  static constexpr uint32_t kMostAccesses = 50'000;

  // `line` and `offsets` are what was touched, and `place` is that of the first byte. Beyond
  // kMostAccesses, new ones are kept only by their page, and then only by their region.
  uint32_t Add(const DataPlace& place, uint32_t file, uint64_t line, uint64_t offsets,
               bool is_load) {
    constexpr uint64_t kPageBytes = 4096;
    const uint64_t span = std::bit_width(offsets) - 1 - std::countr_zero(offsets);
    RawAccess access{place.region,
                     file,
                     place.link_address,
                     file != 0 ? place.link_address + span : 0,
                     line,
                     offsets,
                     !is_load && !place.is_read_only};
    if (accesses_.size() < kMostAccesses || accesses_.Find(access) != accesses_.size())
      return accesses_.Intern(std::move(access));
    is_full_ = true;
    const uint64_t page = place.link_address / kPageBytes * kPageBytes;
    access = {place.region, file, page, page + kPageBytes - 1};
    if (file == 0 ||
        (accesses_.size() >= 2 * kMostAccesses && accesses_.Find(access) == accesses_.size()))
      access = {place.region};
    return accesses_.Intern(std::move(access));
  }

  const RawAccess& operator[](uint32_t index) const { return accesses_[index]; }
  uint32_t size() const { return accesses_.size(); }
  bool is_full() const { return is_full_; }

 private:
  Interner<RawAccess> accesses_;
  bool is_full_ = false;
};

}  // namespace pmuagent

// Reads the records that the kernel has written to a perf event's ring buffer. SideBand and
// SampleRings each have one for every CPU.
#pragma once

#include <linux/perf_event.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "agent/base/byte_reader.h"
#include "agent/base/fd.h"
#include "agent/base/shared_memory.h"

namespace pmuagent {

class PerfRing {
 public:
  // `bytes` is a power of two, and at least a page.
  static absl::StatusOr<PerfRing> Map(Fd event, size_t bytes) {
    auto memory = SharedMemory::Map(event.get(), bytes + getpagesize(), PROT_READ | PROT_WRITE);
    if (!memory.ok())
      return Failure(memory.status().message(), "; grant CAP_IPC_LOCK, or raise ulimit -l");
    PerfRing ring;
    ring.event_ = std::move(event);
    ring.memory_ = *std::move(memory);
    return ring;
  }

  const Fd& event() const { return event_; }

  // Whether the ring was found full and has had no record since. The kernel tells of a loss only
  // with the next record, which may never come.
  bool TakeWhetherItEndedFull() { return std::exchange(full_at_head_, UINT64_MAX) == Head(); }
  bool TakeWhetherItWasFull() { return std::exchange(was_full_, false); }

  // Calls `visit` with each record, from its header on. Returns how many bytes there were.
  template <typename Visitor>
  size_t Read(const Visitor& visit) {
    auto& control = memory_.As<perf_event_mmap_page>().front();
    const std::span<char> pages = memory_.As<char>().subspan(getpagesize());
    const StringView data(pages.data(), pages.size());
    const uint64_t head = Head();
    const uint64_t first = control.data_tail;
    for (uint64_t tail = first; tail < head;) {
      const StringView until_wrap = data.substr(tail % data.size());
      const size_t size = std::max<size_t>(ByteReader(until_wrap).Read<perf_event_header>().size,
                                           sizeof(perf_event_header));
      if (size <= until_wrap.size()) {
        visit(until_wrap.substr(0, size));
      } else {
        visit(absl::StrCat(until_wrap, data.substr(0, size - until_wrap.size())));
      }
      const uint64_t old_limit = tail + data.size();
      tail += size;
      __atomic_store_n(&control.data_tail, tail, __ATOMIC_RELEASE);
      if (const uint64_t now = Head(); now + size + kSpreadOfSizes >= old_limit) {
        full_at_head_ = now;
        was_full_ = true;
      }
    }
    return head - first;
  }

 private:
  // A sample's kernel frames and readings vary in size by less than this.
  static constexpr size_t kSpreadOfSizes = 2048;

  uint64_t Head() const {
    return __atomic_load_n(&memory_.As<perf_event_mmap_page>().front().data_head, __ATOMIC_ACQUIRE);
  }

  Fd event_;
  SharedMemory memory_;
  uint64_t full_at_head_ = UINT64_MAX;
  bool was_full_ = false;
};

}  // namespace pmuagent

#include "agent/base/page_cache.h"

#include "agent/base/files.h"

namespace pmuagent {

size_t PageCache::Copy(const Fd& file, uint64_t offset, char* bytes, size_t count) {
  size_t done = 0;
  while (done < count) {
    const uint64_t next = offset + done;
    if (pages_.size() >= most_pages_) pages_.clear();
    const auto [page, is_new] = pages_.try_emplace(next / page_bytes_);
    if (is_new) page->second = ReadAt(file, page->first * page_bytes_, page_bytes_);
    if (next % page_bytes_ >= page->second.size()) break;
    done += page->second.copy(bytes + done, count - done, next % page_bytes_);
  }
  return done;
}

}  // namespace pmuagent

#include "agent/base/page_cache.h"

#include "agent/base/files.h"

namespace pmuagent {

size_t PageCache::Copy(const Fd& file, uint64_t offset, char* bytes, size_t count) {
  size_t done = 0;
  while (done < count) {
    const uint64_t next = offset + done;
    if (next - last_offset_ >= last_page_.size()) {
      if (pages_.size() >= most_pages_) pages_.clear();
      last_offset_ = next - next % page_bytes_;
      const auto [page, is_new] = pages_.try_emplace(last_offset_);
      if (is_new) page->second = ReadAt(file, last_offset_, page_bytes_);
      last_page_ = page->second;
      if (next - last_offset_ >= last_page_.size()) break;
    }
    done += last_page_.copy(bytes + done, count - done, next - last_offset_);
  }
  return done;
}

}  // namespace pmuagent

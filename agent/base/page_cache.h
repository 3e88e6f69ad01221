// Reads a file in whole pages and keeps them, so that small reads near each other cost one system
// call. Its owner uses it from one thread.
#pragma once

#include <cstdint>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

class PageCache {
 public:
  // When it holds that many pages, it starts afresh.
  PageCache(size_t page_bytes, size_t most_pages)
      : page_bytes_(page_bytes), most_pages_(most_pages) {}
  PageCache(PageCache&&) = default;
  PageCache& operator=(PageCache&&) = default;

  // Returns how many bytes it has copied, which is fewer where the file ends or cannot be read.
  size_t Copy(const Fd& file, uint64_t offset, char* bytes, size_t count);

  // Zeroes if it cannot be read.
  template <typename T>
  T At(const Fd& file, uint64_t offset) {
    T value;
    return Copy(file, offset, reinterpret_cast<char*>(&value), sizeof(T)) == sizeof(T) ? value
                                                                                       : T{};
  }

  size_t memory_bytes() const { return pages_.size() * page_bytes_; }

 private:
  size_t page_bytes_;
  size_t most_pages_;
  absl::flat_hash_map<uint64_t, std::string> pages_;  // By offset.
  uint64_t last_offset_ = 0;
  StringView last_page_;
};

}  // namespace pmuagent

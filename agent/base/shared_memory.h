// A mapping that unmaps itself.
#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

#include "agent/base/status.h"

namespace pmuagent {

// Owns a mapping of memory that the kernel uses too: a BPF array or a perf ring.
class SharedMemory {
 public:
  static absl::StatusOr<SharedMemory> Map(int fd, size_t bytes, int protection) {
    void* address = mmap(nullptr, bytes, protection, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) return SystemFailure("map memory shared with the kernel", errno);
    return SharedMemory(address, bytes);
  }

  SharedMemory() = default;
  SharedMemory(SharedMemory&& other) noexcept
      : address_(std::exchange(other.address_, nullptr)), bytes_(other.bytes_) {}
  SharedMemory& operator=(SharedMemory&& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~SharedMemory() {
    if (address_ != nullptr) munmap(address_, bytes_);
  }

  template <typename T>
  std::span<T> As() const {
    return {static_cast<T*>(address_), bytes_ / sizeof(T)};
  }

 private:
  SharedMemory(void* address, size_t bytes) : address_(address), bytes_(bytes) {}

  void* address_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace pmuagent

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <absl/container/node_hash_map.h>

namespace pmuagent {

// Stores each distinct value once, and numbers them from 0 in the order of their arrival.
template <typename T>
class Interner {
 public:
  Interner() = default;
  Interner(Interner&&) noexcept = default;
  Interner& operator=(Interner&&) noexcept = default;

  uint32_t Intern(T value) {
    const auto [entry, added] = indexes_.try_emplace(std::move(value), values_.size());
    if (added) values_.push_back(&entry->first);
    return entry->second;
  }

  const T& operator[](uint32_t index) const { return *values_[index]; }
  uint32_t size() const { return values_.size(); }

 private:
  absl::node_hash_map<T, uint32_t> indexes_;
  std::vector<const T*> values_;
};

}  // namespace pmuagent

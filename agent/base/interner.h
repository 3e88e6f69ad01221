// Numbers distinct values, so that a profile can refer to each by an index. The owner of an
// Interner uses it from one thread.
#pragma once

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include <absl/container/node_hash_map.h>

// Inside a struct: makes it a key of hash tables. The fields must be all that it has.
#define PMUAGENT_KEY(Type, ...)                                                   \
  auto Fields() const { return std::tie(__VA_ARGS__); }                           \
  bool operator==(const Type& other) const { return Fields() == other.Fields(); } \
  template <typename State>                                                       \
  friend State AbslHashValue(State state, const Type& key) {                      \
    return State::combine(std::move(state), key.Fields());                        \
  }

namespace pmuagent {

// Stores each distinct value once, and numbers them from 0 in the order of their arrival.
template <typename T>
class Interner {
 public:
  Interner() = default;
  Interner(Interner&&) noexcept = default;
  Interner& operator=(Interner&&) noexcept = default;

  template <typename Value = T>
  uint32_t Intern(Value&& value) {
    const auto [entry, added] = indexes_.try_emplace(std::forward<Value>(value), values_.size());
    if (added) values_.push_back(&entry->first);
    return entry->second;
  }

  // size() if it is not there.
  uint32_t Find(const T& value) const {
    const auto entry = indexes_.find(value);
    return entry == indexes_.end() ? size() : entry->second;
  }

  const T& operator[](uint32_t index) const { return *values_[index]; }
  uint32_t size() const { return values_.size(); }

  std::vector<T> TakeAll() && {
    std::vector<T> all(values_.size());
    values_.clear();
    for (auto entry = indexes_.begin(); entry != indexes_.end();) {
      auto node = indexes_.extract(entry++);
      all[node.mapped()] = std::move(node.key());
    }
    return all;
  }

 private:
  absl::node_hash_map<T, uint32_t> indexes_;
  std::vector<const T*> values_;
};

}  // namespace pmuagent

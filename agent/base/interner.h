// Numbers distinct values, so that a profile can refer to each by an index. The owner of an
// Interner uses it from one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>

// Inside a struct: makes it a key of hash tables. The fields must be all that it has.
#define PMUAGENT_KEY(Type, ...)                                                   \
  auto Fields() const { return std::tie(__VA_ARGS__); }                           \
  bool operator==(const Type& other) const { return Fields() == other.Fields(); } \
  template <typename State>                                                       \
  friend State AbslHashValue(State state, const Type& key) {                      \
    return State::combine(std::move(state), key.Fields());                        \
  }

namespace pmuagent {

// Stores each distinct value once, and numbers them from 0 in the order of their arrival. Values
// are the same if what `KeyOf` gives is. A reference to one holds only until the next is added.
template <typename T, typename KeyOf = std::identity>
class Interner {
 public:
  uint32_t Intern(const T& value) { return Add(value); }
  uint32_t Intern(T&& value) { return Add(std::move(value)); }

  // size() if it is not there.
  uint32_t Find(const T& value) const {
    const auto entry = indexes_.find(&value);
    return entry == indexes_.end() ? size() : *entry;
  }

  const T& operator[](uint32_t index) const { return (*values_)[index]; }
  // Its key must not be changed.
  T& Mutable(uint32_t index) { return (*values_)[index]; }
  const std::vector<T>& all() const { return *values_; }
  uint32_t size() const { return values_->size(); }

  std::vector<T> TakeAll() && {
    indexes_ = Indexes(0, indexes_.hash_function(), indexes_.key_eq());
    return std::exchange(*values_, {});
  }

 private:
  // The set holds only indexes. It is searched with a pointer to a value.
  struct ByValue {
    using is_transparent = void;

    decltype(auto) Key(uint32_t index) const { return KeyOf()((*values)[index]); }
    decltype(auto) Key(const T* value) const { return KeyOf()(*value); }
    size_t operator()(auto one) const {
      return absl::Hash<std::remove_cvref_t<decltype(Key(one))>>()(Key(one));
    }
    bool operator()(auto one, auto other) const { return Key(one) == Key(other); }

    const std::vector<T>* values = nullptr;
  };
  using Indexes = absl::flat_hash_set<uint32_t, ByValue, ByValue>;

  template <typename Value>
  uint32_t Add(Value&& value) {
    return *indexes_.lazy_emplace(static_cast<const T*>(&value), [&](const auto& construct) {
      values_->push_back(std::forward<Value>(value));
      construct(size() - 1);
    });
  }

  std::unique_ptr<std::vector<T>> values_ = std::make_unique<std::vector<T>>();
  Indexes indexes_{0, ByValue{values_.get()}, ByValue{values_.get()}};
};

}  // namespace pmuagent

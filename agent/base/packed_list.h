// A list of indexes, each in as few bytes as the largest needs. A profile has one for each stack,
// and they are most of its memory.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace pmuagent {

class PackedList {
 public:
  class Iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = uint32_t;
    using difference_type = ptrdiff_t;
    using pointer = void;
    using reference = uint32_t;

    Iterator() = default;
    Iterator(const char* place, size_t width) : place_(place), width_(width) {}

    uint32_t operator*() const {
      uint32_t index = 0;
      for (size_t byte = 0; byte < width_; ++byte)
        index = index << 8 | static_cast<uint8_t>(place_[byte]);
      return index;
    }
    Iterator& operator++() {
      place_ += width_;
      return *this;
    }
    Iterator operator++(int) { return {std::exchange(place_, place_ + width_), width_}; }
    bool operator==(const Iterator& other) const { return place_ == other.place_; }

   private:
    const char* place_ = nullptr;
    size_t width_ = 1;
  };

  PackedList() = default;
  // These two are implicit, so that a list is written like a vector.
  PackedList(const std::vector<uint32_t>& indexes) { Pack(indexes); }  // NOLINT(*-explicit-*)
  PackedList(std::initializer_list<uint32_t> indexes) { Pack(indexes); }

  std::vector<uint32_t> Unpack() const { return {begin(), end()}; }

  bool empty() const { return bytes_.empty(); }
  size_t size() const { return empty() ? 0 : (bytes_.size() - 1) / width(); }
  uint32_t operator[](size_t place) const { return *Iterator(&bytes_[place * width()], width()); }
  uint32_t front() const { return *begin(); }
  uint32_t back() const { return (*this)[size() - 1]; }
  Iterator begin() const { return {bytes_.data(), width()}; }
  Iterator end() const { return {empty() ? bytes_.data() : &bytes_.back(), width()}; }

  bool operator==(const PackedList& other) const = default;
  template <typename State>
  friend State AbslHashValue(State state, const PackedList& list) {
    return State::combine(std::move(state), list.bytes_);
  }

 private:
  void Pack(std::span<const uint32_t> indexes);
  size_t width() const { return empty() ? 1 : bytes_.back(); }

  std::string bytes_;  // The indexes, most significant byte first, and then their width.
};

}  // namespace pmuagent

// What a source knows of a sample beyond its task and its stack. A new kind of context is a field
// here, and agent/formats/codecs/stored_contexts.cc stores it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/base/interner.h"

namespace pmuagent {

inline constexpr uint64_t kCacheLineBytes = 64;

struct DataAccess {
  std::string name;        // A variable's, or else `[heap]`, `[stack]`, `[anon]` or a file's.
  uint64_t line = 0;       // The cache line's address. 0 if there were too many lines to keep.
  uint64_t offsets = 0;    // A bit for each byte of the line at which an access began.
  bool may_write = false;  // The event says that it was a store, or says nothing.

  PMUAGENT_KEY(DataAccess, name, line, offsets, may_write)
};

// The thread that ended a wait, and where it was.
struct Waker {
  std::string comm;
  uint32_t stack = 0;  // One of the profile's.

  PMUAGENT_KEY(Waker, comm, stack)
};

struct SampleContext {
  uint64_t time_ns = 0;  // On the wall clock, or from the start if the profile's is not known.
  std::optional<DataAccess> data;
  std::optional<Waker> waker;
  // What a later release has stored. It is kept for when the profile is written again.
  std::map<std::string, std::string> unknown;

  bool operator==(const SampleContext&) const = default;
  // Debian's Abseil cannot hash a std::optional.
  template <typename State>
  friend State AbslHashValue(State state, const SampleContext& key) {
    if (key.data) state = State::combine(std::move(state), *key.data);
    if (key.waker) state = State::combine(std::move(state), *key.waker);
    return State::combine(std::move(state), key.time_ns, key.unknown);
  }
};

}  // namespace pmuagent

// The names of one process's generated code, as its perf map or jitdump file has given them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>

namespace pmuagent {

// Code that a JIT has made or moved.
struct JitCode {
  uint64_t start = 0;
  uint64_t size = 0;
  std::string name;
  uint64_t moved_from = 0;  // If it is set, the name is that of the code which began there.

  auto Members() { return std::tie(start, size, name, moved_from); }
};

inline constexpr size_t kMaxJitNameBytes = 4096;

class JitSymbols {
 public:
  struct Symbol {
    uint64_t start;
    std::string name;
    uint64_t replaced_other_ns;  // When it was found in the place of other code, or 0.
  };

  // It replaces whatever it overlaps.
  void Add(JitCode code, uint64_t now_ns);
  const Symbol* Find(uint64_t address) const;
  size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::map<uint64_t, Symbol> by_end_;
  size_t memory_bytes_ = 0;
};

}  // namespace pmuagent

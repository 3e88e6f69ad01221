// Recognizes our breakpoints in a copy of probed code, by the bytes around them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "pmuagent/types.h"

namespace pmuagent {

#ifdef PA_X86_64
inline constexpr StringView kBreakpoint = "\xcc";
inline constexpr size_t kJumpBytes = 5;
#else
inline constexpr StringView kBreakpoint("\xa0\x00\x20\xd4", 4);
inline constexpr size_t kJumpBytes = 4;
#endif

// So many bytes on each side of a probe are compared.
inline constexpr size_t kSideBytes = 32;
inline constexpr size_t kAroundBytes = 2 * kSideBytes + kBreakpoint.size();

class CopiedBreakpoints {
 public:
  struct Extent {
    size_t before = 0;
    size_t from_breakpoint = 0;

    size_t size() const { return before + from_breakpoint; }
  };

  struct Probe {
    uint64_t inode;
    std::string file_name;
    uint64_t offset;
    std::string original;  // What the file has around it.
    std::string probed{};  // With the breakpoints of this probe and of its neighbours.

    std::string Instruction() const { return original.substr(kSideBytes, kBreakpoint.size()); }
    // Whether `around` is this code, but with another instruction at the probe.
    bool IsRewrittenIn(StringView around) const;
    // How far the bytes around the middle of `around` are a copy of those around the breakpoint.
    Extent CopyIn(StringView around) const;
  };

  // `file` is any number that tells the probe's file from others.
  void Add(uint64_t file, Probe probe);
  const auto& probes() const { return probes_; }
  // The keys of BPF's `probe_marks`.
  std::vector<uint64_t> Marks() const;

  // The instruction's own bytes, if the breakpoint in the middle of `around` is one of ours. A
  // thread that has hit it dies unless it is repaired, so then fewer bytes have to agree.
  std::optional<std::string> OriginalOf(StringView around, bool was_hit) const;

 private:
  std::map<std::pair<uint64_t, uint64_t>, Probe> probes_;
};

}  // namespace pmuagent

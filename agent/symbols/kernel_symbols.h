#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace pmuagent {

// Code that the kernel added or removed during the run, such as a BPF program.
struct TransientKernelCode {
  uint64_t start = 0;
  uint64_t size = 0;
  std::string name;

  bool operator==(const TransientKernelCode&) const = default;
};

struct KernelName {
  std::string function;  // Empty if it is not known.
  std::string module;    // `[kernel]`, `[ext4]`, `[bpf]`
};

// The functions in /proc/kallsyms at one moment, and what has come since.
class KernelSymbols {
 public:
  // It stops reading at the end of the kernel's own code if all that is wanted lies inside that.
  // `modules` is the text of /proc/modules.
  KernelSymbols(std::istream& kallsyms, StringView modules, uint64_t lowest_wanted = 0,
                uint64_t highest_wanted = UINT64_MAX);

  // Whether kptr_restrict, or the lack of CAP_SYSLOG, made every address 0.
  bool hidden() const { return symbols_.empty(); }

  void Add(const std::vector<TransientKernelCode>& code);
  size_t transient_count() const { return transient_.size(); }
  // Whether it can still name this range, with /proc/modules as it is now.
  bool Serves(uint64_t lowest, uint64_t highest, StringView modules) const;

  KernelName Find(uint64_t address) const;

 private:
  static constexpr uint32_t kNotCode = UINT32_MAX;

  struct [[gnu::packed]] Symbol {
    uint64_t start;
    uint32_t text;  // Where `name\t[module]\n` is in `texts_`.
  };

  bool OwnerHolds(StringView module, uint64_t start, uint64_t address) const;

  std::string texts_;
  std::vector<Symbol> symbols_;
  std::optional<std::pair<uint64_t, uint64_t>> only_within_;
  std::vector<TransientKernelCode> modules_;
  std::vector<TransientKernelCode> transient_;
};

// Reads /proc/kallsyms only when it must: the kernel takes long to write it.
class KernelSymbolCache {
 public:
  explicit KernelSymbolCache(std::string proc) : proc_(std::move(proc)) {}

  // Once for each profile, with what has come during it.
  void Add(const std::vector<TransientKernelCode>& code);
  const KernelSymbols& For(uint64_t lowest, uint64_t highest);

 private:
  const std::string proc_;
  std::optional<KernelSymbols> symbols_;
  std::vector<TransientKernelCode> recent_;
};

}  // namespace pmuagent

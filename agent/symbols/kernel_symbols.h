#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace pmuagent {

// Code that the kernel added or removed during the run, such as a BPF program.
struct TransientKernelCode {
  uint64_t start = 0;
  uint64_t size = 0;
  std::string name;
};

struct KernelName {
  std::string function;  // Empty if it is not known.
  std::string module;    // `[kernel]`, `[ext4]`, `[bpf]`
};

class KernelSymbols {
 public:
  // The texts of /proc/kallsyms and /proc/modules.
  KernelSymbols(std::string kallsyms, StringView modules,
                std::vector<TransientKernelCode> transient);
  KernelSymbols(const KernelSymbols&) = delete;
  KernelSymbols& operator=(const KernelSymbols&) = delete;

  // Whether kptr_restrict, or the lack of CAP_SYSLOG, made every address 0.
  bool hidden() const { return symbols_.empty(); }

  KernelName Find(uint64_t address) const;

 private:
  struct Symbol {
    uint64_t start;
    StringView rest;  // Of its line: `t name\t[module]`.
  };

  bool OwnerHolds(StringView module, const Symbol& symbol, uint64_t address) const;

  std::string kallsyms_;
  std::vector<Symbol> symbols_;
  std::vector<TransientKernelCode> modules_;
  std::vector<TransientKernelCode> transient_;
};

}  // namespace pmuagent

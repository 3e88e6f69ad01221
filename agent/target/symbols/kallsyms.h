// The kernel's symbols, from the text of /proc/kallsyms. It is for where no BPF program can ask the
// kernel for a name: in perf.data, and with --no-bpf.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace pmuagent {

struct KernelSymbol {
  uint64_t address = 0;
  StringView name;  // Empty for anything but code, which then only ends the function before it.
  StringView module;
};

class Kallsyms {
 public:
  explicit Kallsyms(std::string text);
  Kallsyms(const Kallsyms&) = delete;
  Kallsyms& operator=(const Kallsyms&) = delete;

  // These give null if there is no such function.
  const KernelSymbol* Find(uint64_t address) const;
  const KernelSymbol* FindByName(StringView name) const;

 private:
  const std::string text_;
  std::vector<KernelSymbol> symbols_;
};

}  // namespace pmuagent

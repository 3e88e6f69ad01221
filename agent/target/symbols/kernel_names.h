// Names kernel addresses. A source makes one of these as a window closes, and the symbolizer's
// thread then uses it.
#pragma once

#include <cstdint>
#include <functional>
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
  bool is_in_image = false;
};

// Asks the kernel for each name: listing all of /proc/kallsyms takes it far longer.
class KernelNames {
 public:
  // What the kernel prints for an address with `%ps`: `name`, `name [module]` or the number.
  using Printer = std::function<std::string(uint64_t address)>;

  // It names nothing.
  KernelNames() = default;
  // For a kernel that cannot be asked, such as that of a recording.
  explicit KernelNames(std::function<KernelName(uint64_t)> find) : find_(std::move(find)) {}
  KernelNames(const std::string& kallsyms, Printer print,
              std::vector<TransientKernelCode> transient)
      : hidden_(AreHidden(kallsyms)), print_(std::move(print)), transient_(std::move(transient)) {}

  // Whether kptr_restrict, or the lack of CAP_SYSLOG, makes every address in that file 0.
  static bool AreHidden(const std::string& kallsyms);
  bool hidden() const { return hidden_; }
  KernelName Find(uint64_t address) const;

 private:
  bool hidden_ = false;
  std::function<KernelName(uint64_t)> find_;
  Printer print_;
  std::vector<TransientKernelCode> transient_;
};

}  // namespace pmuagent

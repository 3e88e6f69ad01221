#include "agent/target/symbols/kernel_names.h"

#include <algorithm>
#include <fstream>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/target/symbols/demangle.h"

namespace pmuagent {
namespace {

// A BPF program is named bpf_prog_ and a 16-digit tag, with no module. The tag is checked because
// some of the kernel's own functions also begin with bpf_prog_.
bool IsBpfProgram(StringView name) {
  constexpr size_t kTagDigits = 16;
  return absl::ConsumePrefix(&name, "bpf_prog_") && name.size() >= kTagDigits &&
         std::all_of(name.begin(), name.begin() + kTagDigits, absl::ascii_isxdigit);
}

}  // namespace

bool KernelNames::AreHidden(const std::string& kallsyms) {
  std::ifstream file(kallsyms);
  // Per-CPU variables may come first, and begin at 0.
  for (std::string line; std::getline(file, line);) {
    const std::vector<StringView> fields = absl::StrSplit(line, ' ');
    if (fields.size() > 2 && absl::EqualsIgnoreCase(fields[1], "t"))
      return fields[0].find_first_not_of('0') == StringView::npos;
  }
  return true;
}

KernelName KernelNames::Find(uint64_t address) const {
  if (find_) return find_(address);
  std::set<StringView> programs;
  for (const TransientKernelCode& code : transient_) {
    if (address - code.start < code.size) programs.insert(code.name);
  }
  // If several programs had the address in turn, we cannot tell which one ran.
  if (!programs.empty())
    return {programs.size() == 1 ? std::string(*programs.begin()) : "", "[bpf]"};

  const std::string printed = hidden_ || !print_ ? "" : print_(address);
  const auto [function, module] = std::pair<std::string, std::string>(
      absl::StrSplit(printed.starts_with("0x") ? "" : printed, ' '));
  if (module.empty() && !IsBpfProgram(function)) return {Demangle(function), "[kernel]", true};
  return {Demangle(function), module.empty() ? "[bpf]" : module};
}

}  // namespace pmuagent

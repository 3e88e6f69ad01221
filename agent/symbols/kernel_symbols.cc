#include "agent/symbols/kernel_symbols.h"

#include <algorithm>
#include <charconv>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/symbols/demangle.h"

namespace pmuagent {
namespace {
constexpr char kKernel[] = "[kernel]";
}

KernelSymbols::KernelSymbols(std::string kallsyms, StringView modules,
                             std::vector<TransientKernelCode> transient)
    : kallsyms_(std::move(kallsyms)), transient_(std::move(transient)) {
  for (const StringView line : absl::StrSplit(kallsyms_, '\n')) {
    uint64_t start = 0;
    const size_t digits = std::from_chars(line.begin(), line.end(), start, 16).ptr - line.begin();
    if (start != 0 && line.size() > digits + 3)
      symbols_.push_back({start, line.substr(digits + 1)});
  }
  std::stable_sort(symbols_.begin(), symbols_.end(),
                   [](const Symbol& a, const Symbol& b) { return a.start < b.start; });
  for (const StringView line : absl::StrSplit(modules, '\n')) {
    const std::vector<StringView> fields = absl::StrSplit(line, ' ');
    TransientKernelCode module;
    if (fields.size() >= 6 && absl::SimpleAtoi(fields[1], &module.size) &&
        absl::SimpleHexAtoi(fields[5], &module.start)) {
      module.name = absl::StrCat("[", fields[0], "]");
      modules_.push_back(std::move(module));
    }
  }
}

// kallsyms gives no sizes, so the symbol before an address may belong to something else.
bool KernelSymbols::OwnerHolds(StringView module, const Symbol& symbol, uint64_t address) const {
  constexpr uint64_t kLargestFunction = 1 << 20;
  for (const TransientKernelCode& loaded : modules_) {
    if (loaded.name == module) return address - loaded.start < loaded.size;
  }
  return address - symbol.start < kLargestFunction && !absl::EndsWith(symbol.rest, " _etext") &&
         !absl::EndsWith(symbol.rest, " _einittext");
}

KernelName KernelSymbols::Find(uint64_t address) const {
  std::set<StringView> programs;
  for (const TransientKernelCode& code : transient_) {
    if (address - code.start < code.size) programs.insert(code.name);
  }
  // If several programs had the address in turn, we cannot tell which one ran.
  if (!programs.empty())
    return {programs.size() == 1 ? std::string(*programs.begin()) : "", "[bpf]"};

  const auto after =
      std::upper_bound(symbols_.begin(), symbols_.end(), address,
                       [](uint64_t wanted, const Symbol& symbol) { return wanted < symbol.start; });
  if (after == symbols_.begin()) return {"", kKernel};
  // The kernel lists the best name of an address first.
  auto symbol = after - 1;
  while (symbol != symbols_.begin() && symbol[-1].start == symbol->start) --symbol;
  const std::pair<StringView, StringView> parts = absl::StrSplit(symbol->rest.substr(2), '\t');
  const StringView module = parts.second.empty() ? kKernel : parts.second;
  if (!absl::StrContains("tw", absl::ascii_tolower(symbol->rest.front())) ||
      !OwnerHolds(module, *symbol, address)) {
    return {"", kKernel};
  }
  return {Demangle(std::string(parts.first)), std::string(module)};
}

}  // namespace pmuagent

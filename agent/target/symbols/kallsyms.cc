#include "agent/target/symbols/kallsyms.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

namespace pmuagent {

Kallsyms::Kallsyms(std::string text) : text_(std::move(text)) {
  for (const StringView line : absl::StrSplit(text_, '\n')) {
    const std::vector<StringView> fields = absl::StrSplit(line, absl::ByAnyChar(" \t"));
    uint64_t address = 0;
    if (fields.size() < 3 || !absl::SimpleHexAtoi(fields[0], &address) || address == 0) continue;
    symbols_.push_back({address, absl::StrContains("tTwW", fields[1]) ? fields[2] : "",
                        fields.size() > 3 ? fields[3] : "[kernel]"});
  }
  std::ranges::stable_sort(symbols_, {}, &KernelSymbol::address);
}

const KernelSymbol* Kallsyms::Find(uint64_t address) const {
  const auto after = std::ranges::upper_bound(symbols_, address, {}, &KernelSymbol::address);
  if (after == symbols_.begin() || after == symbols_.end()) return nullptr;
  const StringView name = after[-1].name;
  return name.empty() || name == "_etext" || name == "_einittext" ? nullptr : &after[-1];
}

const KernelSymbol* Kallsyms::FindByName(StringView name) const {
  const auto found = std::ranges::find(symbols_, name, &KernelSymbol::name);
  return found == symbols_.end() || name.empty() ? nullptr : &*found;
}

}  // namespace pmuagent

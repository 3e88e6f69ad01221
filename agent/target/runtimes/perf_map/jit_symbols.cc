#include "agent/target/runtimes/perf_map/jit_symbols.h"

#include <algorithm>

#include "agent/base/text.h"

namespace pmuagent {

void JitSymbols::Add(JitCode code, uint64_t now_ns) {
  constexpr size_t kBytesPerSymbol = 112;
  const uint64_t end = code.start + code.size;
  if (end <= code.start) return;
  if (const Symbol* moved = code.moved_from != 0 ? Find(code.moved_from) : nullptr)
    code.name = moved->start == code.moved_from ? moved->name : "";
  Symbol symbol{code.start, WithoutSecretsOfUrls(std::move(code.name)), 0};
  for (auto old = by_end_.upper_bound(symbol.start);
       old != by_end_.end() && old->second.start < end; old = by_end_.erase(old)) {
    symbol.replaced_other_ns =
        std::max(symbol.replaced_other_ns,
                 old->second.name == symbol.name ? old->second.replaced_other_ns : now_ns);
    memory_bytes_ -= kBytesPerSymbol + old->second.name.size();
  }
  memory_bytes_ += kBytesPerSymbol + symbol.name.size();
  by_end_[end] = std::move(symbol);
}

const JitSymbols::Symbol* JitSymbols::Find(uint64_t address) const {
  const auto symbol = by_end_.upper_bound(address);
  return symbol != by_end_.end() && symbol->second.start <= address ? &symbol->second : nullptr;
}

}  // namespace pmuagent

#include "agent/symbols/binary_names.h"

#include <algorithm>

#include "agent/elf/debug_files.h"
#include "agent/symbols/demangle.h"
#include "agent/symbols/dwarf_lines.h"
#include "agent/symbols/go_names.h"
#include "agent/symbols/plt_names.h"
#include "agent/symbols/symbol_table.h"

namespace pmuagent {
namespace {

bool HasDwarf(const ElfFile* elf) {
  return elf != nullptr && elf->FindSection(".debug_info") != nullptr;
}

std::unique_ptr<ElfFile> BestDebugFile(const Binary& binary, const NamingOptions& options) {
  const ElfFile& elf = *binary.elf();
  std::unique_ptr<ElfFile> debug_file = HasDwarf(&elf) ? nullptr : FindDebugFile(binary);
  if (!debug_file && !HasDwarf(&elf) && options.debuginfod) debug_file = DownloadDebugFile(elf);
  return debug_file ? std::move(debug_file) : OpenMiniDebugInfo(elf);
}

SymbolTable SymbolsOf(const ElfFile& elf, const ElfFile* debug_file) {
  return SymbolTable(debug_file != nullptr ? std::vector{&elf, debug_file} : std::vector{&elf});
}

// `addresses` are sorted.
std::vector<CodeName> NameAddresses(const Binary& binary, const std::vector<uint64_t>& addresses,
                                    const NamingOptions& options) {
  const ElfFile& elf = *binary.elf();
  const std::unique_ptr<ElfFile> debug_file = BestDebugFile(binary, options);

  std::vector<CodeName> names(addresses.size());
  const ElfFile* dwarf = HasDwarf(&elf) ? &elf : debug_file.get();
  if (options.source_lines && HasDwarf(dwarf)) {
    names = ReadDwarfLines(*dwarf, FindSharedDebugFile(binary, *dwarf).get(), addresses);
  }

  const std::vector<std::string> symbols = SymbolsOf(elf, debug_file.get()).Find(addresses);
  PltNames stubs(elf);
  for (size_t index = 0; index < addresses.size(); ++index) {
    const std::string target = stubs.TargetOf(addresses[index]);
    std::string function = target.empty() ? symbols[index] : Demangle(target) + "@plt";
    if (function.empty()) continue;
    if (names[index].empty()) names[index].emplace_back();
    names[index].front().function = std::move(function);
  }
  if (const auto go = GoTable::Open(elf)) AddGoNames(*go, addresses, names);
  return names;
}

}  // namespace

std::vector<CodeName> NameOffsets(const Binary& binary, const std::vector<uint64_t>& offsets,
                                  const NamingOptions& options) {
  std::vector<CodeName> names(offsets.size());
  if (binary.elf() == nullptr || binary.WasOverwritten()) return names;
  std::vector<std::pair<uint64_t, size_t>> order;  // Addresses, with their indexes in `offsets`.
  for (size_t index = 0; index < offsets.size(); ++index) {
    if (const auto address = binary.elf()->AddressOfOffset(offsets[index])) {
      order.emplace_back(*address, index);
    }
  }
  std::sort(order.begin(), order.end());
  std::vector<uint64_t> addresses;
  addresses.reserve(order.size());
  for (const auto& [address, index] : order) addresses.push_back(address);
  std::vector<CodeName> found = NameAddresses(binary, addresses, options);
  if (binary.WasOverwritten()) return names;
  for (size_t rank = 0; rank < order.size(); ++rank)
    names[order[rank].second] = std::move(found[rank]);
  return names;
}

std::optional<std::pair<uint64_t, uint64_t>> FunctionAround(const Binary& binary, uint64_t address,
                                                            const NamingOptions& options) {
  if (const auto go = GoTable::Open(*binary.elf())) {
    for (const GoTable::Function& function : go->FunctionsIn(address, address + 1)) {
      return std::pair(function.start, function.end);
    }
  }
  return SymbolsOf(*binary.elf(), BestDebugFile(binary, options).get()).ExtentAround(address);
}

}  // namespace pmuagent

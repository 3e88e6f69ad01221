#include "agent/target/symbols/binary_names.h"

#include <algorithm>

#include "agent/target/elf/debug_files.h"
#include "agent/target/symbols/demangle.h"
#include "agent/target/symbols/dwarf_lines.h"
#include "agent/target/symbols/go_names.h"
#include "agent/target/symbols/plt_names.h"

namespace pmuagent {
namespace {

bool HasDwarf(const ElfFile* elf) {
  return elf != nullptr && elf->FindSection(".debug_info") != nullptr;
}

// `name_addresses` gets the offsets' addresses in rising order.
std::vector<CodeName> NameInOrder(const Binary& binary, const std::vector<uint64_t>& offsets,
                                  const auto& name_addresses) {
  std::vector<CodeName> names(offsets.size());
  if (binary.WasOverwritten()) return names;
  std::vector<std::pair<uint64_t, size_t>> order;  // Addresses, with their indexes in `offsets`.
  for (size_t index = 0; index < offsets.size(); ++index) {
    if (const auto address = binary.elf()->AddressOfOffset(offsets[index]))
      order.emplace_back(*address, index);
  }
  std::sort(order.begin(), order.end());
  std::vector<uint64_t> addresses;
  addresses.reserve(order.size());
  for (const auto& [address, index] : order) addresses.push_back(address);
  std::vector<CodeName> found = name_addresses(addresses);
  if (binary.WasOverwritten()) return names;
  for (size_t rank = 0; rank < order.size(); ++rank)
    names[order[rank].second] = std::move(found[rank]);
  return names;
}

}  // namespace

BinaryNamer::BinaryNamer(const Binary& binary, const NamingOptions& options)
    : binary_(binary), go_(GoTable::Open(*binary.elf())) {
  if (!HasDwarf(binary.elf())) {
    debug_file_ = FindDebugFile(binary);
    if (!debug_file_ && options.debuginfod) debug_file_ = FindDebugFileOnServers(binary);
  }
  if (!debug_file_) debug_file_ = OpenMiniDebugInfo(*binary.elf());
  if (options.source_lines && has_dwarf())
    shared_debug_file_ = FindSharedDebugFile(binary, *DwarfFile());
}

const ElfFile* BinaryNamer::DwarfFile() const {
  if (HasDwarf(binary_.elf())) return binary_.elf();
  return HasDwarf(debug_file_.get()) ? debug_file_.get() : nullptr;
}

std::vector<const ElfFile*> BinaryNamer::FilesWithSymbols() const {
  std::vector<const ElfFile*> files = {binary_.elf()};
  if (debug_file_) files.push_back(debug_file_.get());
  return files;
}

const SymbolTable& BinaryNamer::Symbols() {
  return symbols_ ? *symbols_ : symbols_.emplace(FilesWithSymbols());
}

std::vector<std::string> BinaryNamer::NameVariables(const std::vector<uint64_t>& addresses) const {
  std::vector<std::string> names =
      SymbolTable(FilesWithSymbols(), SymbolTable::kVariables).Find(addresses);
  return binary_.WasOverwritten() ? std::vector<std::string>(addresses.size()) : names;
}

std::vector<CodeName> BinaryNamer::NameBySymbols(const std::vector<uint64_t>& offsets) {
  return NameInOrder(binary_, offsets, [&](const std::vector<uint64_t>& addresses) {
    std::vector<CodeName> names(addresses.size());
    std::vector<std::string> symbols = Symbols().Find(addresses);
    PltNames stubs(*binary_.elf());
    for (size_t index = 0; index < addresses.size(); ++index) {
      const std::string target = stubs.TargetOf(addresses[index]);
      std::string function = target.empty() ? std::move(symbols[index]) : Demangle(target) + "@plt";
      if (!function.empty()) names[index] = {{std::move(function)}};
    }
    if (go_) AddGoNames(*go_, addresses, names);
    return names;
  });
}

std::vector<CodeName> BinaryNamer::NameByDwarf(const std::vector<uint64_t>& offsets) const {
  const ElfFile* dwarf = DwarfFile();
  if (dwarf == nullptr) return std::vector<CodeName>(offsets.size());
  return NameInOrder(binary_, offsets, [&](const std::vector<uint64_t>& addresses) {
    return ReadDwarfLines(binary_, *dwarf, shared_debug_file_.get(), addresses);
  });
}

std::optional<std::pair<uint64_t, uint64_t>> BinaryNamer::FunctionAround(uint64_t address) {
  if (go_) {
    for (const GoTable::Function& function : go_->FunctionsIn(address, address + 1))
      return std::pair(function.start, function.end);
  }
  return Symbols().ExtentAround(address);
}

size_t BinaryNamer::memory_bytes() const {
  return sizeof(*this) + (go_ ? go_->memory_bytes() : 0) +
         (symbols_ ? symbols_->memory_bytes() : 0);
}

CodeName CombineNames(CodeName by_symbols, CodeName by_dwarf) {
  if (by_symbols.empty()) return by_dwarf;
  // Go's table has lines of its own.
  if (by_dwarf.empty() || (by_dwarf.front().line == 0 && by_symbols.front().line != 0))
    return by_symbols;
  if (by_symbols.front().start_line != 0)
    by_dwarf.front().start_line = by_symbols.front().start_line;
  by_dwarf.front().function = std::move(by_symbols.front().function);
  return by_dwarf;
}

}  // namespace pmuagent

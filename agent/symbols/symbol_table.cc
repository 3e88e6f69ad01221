#include "agent/symbols/symbol_table.h"

#include <algorithm>
#include <tuple>

#include "agent/symbols/demangle.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxSymbols = 4'000'000;
// How many symbols before an address are looked at: aliases, and labels inside a function.
constexpr int kMaxLookBack = 64;

}  // namespace

SymbolTable::SymbolTable(const std::vector<const ElfFile*>& files) {
  for (const ElfFile* file : files) {
    for (const uint32_t type : {SHT_SYMTAB, SHT_DYNSYM}) {
      if (const auto reader = SymbolReader::Open(*file, type)) Add(*reader, type == SHT_SYMTAB);
    }
  }
  std::sort(entries_.begin(), entries_.end(),
            [](const Entry& a, const Entry& b) { return a.start < b.start; });
  entries_.shrink_to_fit();
}

void SymbolTable::Add(const SymbolReader& reader, bool lists_every_function) {
  const std::vector<Section>& sections = reader.elf().sections();
  reader.ForEach([&](const Elf64_Sym& symbol) {
    const int type = ELF64_ST_TYPE(symbol.st_info);
    const bool is_local = ELF64_ST_BIND(symbol.st_info) == STB_LOCAL;
    // Local labels without a type are jump targets, or arm64's `$x`.
    const bool is_code =
        type == STT_FUNC || type == STT_GNU_IFUNC || (type == STT_NOTYPE && !is_local);
    if (!is_code || symbol.st_shndx >= sections.size() || entries_.size() >= kMaxSymbols) return;
    const Elf64_Shdr& section = sections[symbol.st_shndx].header;
    if ((section.sh_flags & SHF_EXECINSTR) == 0) return;
    // Assembly often gives no size. It then runs to the next symbol, if all of them are listed.
    // Not so a local one: the C runtime's frame_dummy comes just before objects that may be
    // stripped.
    const uint64_t implied =
        lists_every_function && !is_local ? section.sh_addr + section.sh_size - symbol.st_value : 1;
    const uint64_t size = symbol.st_size != 0 ? symbol.st_size : implied;
    entries_.push_back({symbol.st_value,
                        static_cast<uint32_t>(std::min<uint64_t>(size, UINT32_MAX)), symbol.st_name,
                        static_cast<uint8_t>(readers_.size()), is_local, symbol.st_size == 0});
  });
  readers_.push_back(reader);
}

auto SymbolTable::Holder(uint64_t address) const -> std::vector<Entry>::const_iterator {
  const auto after =
      std::upper_bound(entries_.begin(), entries_.end(), address,
                       [](uint64_t wanted, const Entry& entry) { return wanted < entry.start; });
  if (after == entries_.begin()) return entries_.end();
  const uint64_t nearest_start = after[-1].start;
  bool nearest_has_size = false;
  auto entry = after;
  for (int steps = 0; steps < kMaxLookBack && entry != entries_.begin(); ++steps) {
    --entry;
    if (entry->size_is_implied) continue;
    if (address - entry->start < entry->size) return entry;
    nearest_has_size |= entry->start == nearest_start;
  }
  return nearest_has_size ? entries_.end() : after - 1;
}

std::vector<std::string> SymbolTable::Find(const std::vector<uint64_t>& addresses) const {
  std::vector<std::string> names;
  names.reserve(addresses.size());
  Aliases previous;
  for (const uint64_t address : addresses) {
    Aliases aliases = AliasesAround(address);
    names.push_back(!names.empty() && aliases == previous ? names.back()
                                                          : Demangle(BestOf(aliases)));
    previous = std::move(aliases);
  }
  return names;
}

std::optional<std::pair<uint64_t, uint64_t>> SymbolTable::ExtentAround(uint64_t address) const {
  const auto holder = Holder(address);
  if (holder == entries_.end() || address - holder->start >= holder->size) return std::nullopt;
  uint64_t end = holder->start + holder->size;
  if (holder->size_is_implied && holder + 1 != entries_.end()) end = std::min(end, holder[1].start);
  return std::pair(holder->start, end);
}

SymbolTable::Aliases SymbolTable::AliasesAround(uint64_t address) const {
  Aliases aliases;
  const auto last = Holder(address);
  if (last == entries_.end()) return aliases;
  auto entry = last + 1;
  for (int steps = 0; steps < kMaxLookBack && entry != entries_.begin(); ++steps) {
    if ((--entry)->start != last->start) break;
    if (address - entry->start < entry->size) aliases.push_back(&*entry);
  }
  return aliases;
}

// `malloc`, not `__libc_malloc` or `__GI___libc_malloc`.
std::string SymbolTable::BestOf(const Aliases& aliases) const {
  std::optional<std::tuple<size_t, bool, size_t, std::string>> best;
  for (const Entry* entry : aliases) {
    std::string name = readers_[entry->reader].NameAt(entry->name);
    name = name.substr(0, name.find('@'));  // A symbol version.
    const std::tuple rank(name.find_first_not_of('_'), entry->is_local, name.size(), name);
    if (!name.empty() && (!best || rank < *best)) best = rank;
  }
  return best ? std::get<std::string>(*best) : "";
}

}  // namespace pmuagent

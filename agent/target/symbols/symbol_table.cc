#include "agent/target/symbols/symbol_table.h"

#include <algorithm>
#include <tuple>

#include "agent/target/symbols/demangle.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxSymbols = 4'000'000;
constexpr uint64_t kLargestSize = (1 << 28) - 1;  // Of an entry.
// How many symbols before an address are looked at: aliases, and labels inside a function.
constexpr int kMaxLookBack = 64;

// Where the code that holds the symbol ends; nothing if the symbol is not in code.
std::optional<uint64_t> EndOfCodeAround(const ElfFile& elf, const Elf64_Sym& symbol) {
  if (elf.header().e_shnum == 0) {
    for (const Elf64_Phdr& segment : elf.segments()) {
      if (symbol.st_shndx != SHN_UNDEF && segment.p_type == PT_LOAD &&
          (segment.p_flags & PF_X) != 0 && symbol.st_value - segment.p_vaddr < segment.p_memsz)
        return segment.p_vaddr + segment.p_memsz;
    }
  } else if (symbol.st_shndx < elf.sections().size()) {
    const Elf64_Shdr& section = elf.sections()[symbol.st_shndx].header;
    if ((section.sh_flags & SHF_EXECINSTR) != 0) return section.sh_addr + section.sh_size;
  }
  return std::nullopt;
}

}  // namespace

SymbolTable::SymbolTable(const std::vector<const ElfFile*>& files, Kind kind) {
  for (const ElfFile* file : files) {
    for (const uint32_t type : {SHT_SYMTAB, SHT_DYNSYM}) {
      const std::optional<SymbolReader> reader = SymbolReader::Open(*file, type);
      if (!reader) continue;
      entries_.reserve(std::min(entries_.size() + reader->size(), kMaxSymbols));
      kind == kFunctions ? Add(*reader, type == SHT_SYMTAB) : AddVariables(*reader);
      readers_.push_back(*reader);
    }
  }
  std::sort(entries_.begin(), entries_.end(),
            [](const Entry& a, const Entry& b) { return a.start < b.start; });
  entries_.shrink_to_fit();
}

void SymbolTable::AddEntry(const Elf64_Sym& symbol, uint64_t size) {
  entries_.push_back({symbol.st_value, symbol.st_name,
                      static_cast<uint32_t>(std::min(size, kLargestSize)),
                      static_cast<uint32_t>(readers_.size()),
                      ELF64_ST_BIND(symbol.st_info) == STB_LOCAL, symbol.st_size == 0});
}

void SymbolTable::Add(const SymbolReader& reader, bool lists_every_function) {
  reader.ForEach([&](const Elf64_Sym& symbol) {
    const int type = ELF64_ST_TYPE(symbol.st_info);
    const bool is_local = ELF64_ST_BIND(symbol.st_info) == STB_LOCAL;
    // Local labels without a type are jump targets, or arm64's `$x`.
    const bool is_code =
        type == STT_FUNC || type == STT_GNU_IFUNC || (type == STT_NOTYPE && !is_local);
    const std::optional<uint64_t> end_of_code = EndOfCodeAround(reader.elf(), symbol);
    if (!is_code || !end_of_code || entries_.size() >= kMaxSymbols) return;
    // Assembly often gives no size. It then runs to the next symbol, if all of them are listed.
    // Not so a local one: the C runtime's frame_dummy comes just before objects that may be
    // stripped.
    const uint64_t implied = lists_every_function && !is_local ? *end_of_code - symbol.st_value : 1;
    AddEntry(symbol, symbol.st_size != 0 ? symbol.st_size : implied);
  });
}

void SymbolTable::AddVariables(const SymbolReader& reader) {
  reader.ForEach([&](const Elf64_Sym& symbol) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx == SHN_UNDEF ||
        symbol.st_shndx == SHN_ABS || symbol.st_size == 0 || entries_.size() >= kMaxSymbols)
      return;
    // A large array takes several entries.
    const uint64_t size = std::min<uint64_t>(symbol.st_size, uint64_t{1} << 44);
    for (uint64_t done = 0; done < size && entries_.size() < kMaxSymbols; done += kLargestSize) {
      Elf64_Sym part = symbol;
      part.st_value += done;
      AddEntry(part, size - done);
    }
  });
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

#include "agent/target/symbols/probe_sites.h"

#include <re2/re2.h>

#include <array>
#include <set>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/base/byte_reader.h"
#include "agent/base/clone_suffixes.h"
#include "agent/base/text.h"
#include "agent/target/elf/debug_files.h"
#include "agent/target/elf/go_table.h"
#include "agent/target/elf/symbol_reader.h"
#include "agent/target/symbols/demangle.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxSites = 256;

// A compiler's copies of a function, and `f[abi:cxx11]`, go by its plain name too.
std::string PlainName(std::string name) {
  static const RE2 addition(absl::StrCat(R"(\[abi:\w+\]|()", kWholeCopySuffix, ")+$"));
  RE2::GlobalReplace(&name, addition, "");
  return name;
}

class FunctionFinder {
 public:
  // Demangling every symbol is slow, but an operator or a template is spelt otherwise in its
  // symbol.
  explicit FunctionFinder(const std::string& wanted)
      : wanted_(wanted),
        last_part_(wanted.substr(wanted.rfind(':') + 1)),
        is_spelt_in_symbol_(RE2::FullMatch(wanted, R"([\w:]+)")) {
    last_part_ = last_part_.substr(0, last_part_.find('<'));
  }

  void Search(const ElfFile& elf) {
    ForEachDefinedSymbol(elf, [&](StringView name, const Elf64_Sym& symbol) {
      const int kind = ELF64_ST_TYPE(symbol.st_info);
      if (kind == STT_FUNC || kind == STT_GNU_IFUNC)
        Consider(name, symbol.st_value, kind == STT_GNU_IFUNC);
    });
  }

  void Consider(StringView symbol, uint64_t address, bool is_resolver) {
    if (is_spelt_in_symbol_ && !absl::StrContains(symbol, last_part_)) return;
    // The .cold and .part pieces of a function are reached from the function itself. They stay
    // mangled, so that they do not match and get no probe.
    const std::string name = symbol == wanted_ || absl::StrContains(symbol, ".cold") ||
                                     absl::StrContains(symbol, ".part.")
                                 ? std::string(symbol)
                                 : Demangle(std::string(symbol));
    if (name != wanted_ && PlainName(name) != wanted_) {
      if (near.size() < 6 && absl::StrContains(name, last_part_)) near.insert(name);
      return;
    }
    addresses.insert(address);
    is_chosen_at_run_time |= is_resolver;
  }

  std::set<uint64_t> addresses;
  std::set<std::string> near;
  bool is_chosen_at_run_time = false;

 private:
  const std::string& wanted_;
  std::string last_part_;
  bool is_spelt_in_symbol_;
};

absl::StatusOr<std::vector<ProbeSite>> AtMostTheLimit(std::vector<ProbeSite> sites,
                                                      const std::string& name) {
  if (sites.size() <= kMaxSites) return sites;
  return UsageError(name, " is in more than ", kMaxSites,
                    " places; name one of them by its mangled name");
}

}  // namespace

absl::StatusOr<std::vector<ProbeSite>> FindFunctionSites(const Binary& binary,
                                                         const std::string& name) {
  const ElfFile& elf = *binary.elf();
  FunctionFinder finder(name);
  finder.Search(elf);
  for (const auto& debug_file : {FindDebugFile(binary), OpenMiniDebugInfo(elf)}) {
    if (debug_file) finder.Search(*debug_file);
  }
  if (const auto go = GoTable::Open(elf); go && finder.addresses.empty()) {
    for (const GoTable::Function& function : go->FunctionsIn(0, UINT64_MAX))
      finder.Consider(go->NameOf(function), function.start, false);
  }
  const std::string hint =
      finder.near.empty() ? "" : "; did you mean " + absl::StrJoin(finder.near, " or ") + "?";
  if (finder.is_chosen_at_run_time) {
    return UsageError(name,
                      " only chooses one of several versions when the program starts; name the "
                      "version that a profile shows");
  }
  std::vector<ProbeSite> sites;
  for (const uint64_t address : finder.addresses) {
    if (const auto offset = elf.OffsetOfAddress(address)) sites.push_back({*offset});
  }
  if (!sites.empty()) return AtMostTheLimit(std::move(sites), name);
  return UsageError(
      binary.path(), " has no function '", name, "'",
      hint.empty() ? "; it may be inlined, stripped or in a library: see a profile's dso and symbol"
                   : hint);
}

absl::StatusOr<std::vector<ProbeSite>> FindUsdtSites(const Binary& binary,
                                                     const std::string& name) {
  const ElfFile& elf = *binary.elf();
  const Section* base = elf.FindSection(".stapsdt.base");
  const std::string notes = elf.ReadSection(elf.FindSection(".note.stapsdt"));
  std::vector<ProbeSite> sites;
  std::set<std::string> known;
  for (ByteReader reader(notes); reader.remaining() >= sizeof(Elf64_Nhdr);) {
    const auto header = reader.Read<Elf64_Nhdr>();
    reader.Bytes((header.n_namesz + 3ULL) & ~3ULL);
    ByteReader note(reader.Bytes((header.n_descsz + 3ULL) & ~3ULL));
    const auto [address, linked_base, semaphore] = note.Read<std::array<uint64_t, 3>>();
    const StringView provider = note.CString();
    const std::string found = absl::StrCat(provider, ":", note.CString());
    if (known.size() < 1000) known.insert(found);
    const uint64_t moved_by =
        base != nullptr && linked_base != 0 ? base->header.sh_addr - linked_base : 0;
    const std::optional<uint64_t> offset = elf.OffsetOfAddress(address + moved_by);
    if (found == name && offset)
      sites.push_back({*offset, semaphore == 0 ? 0 : elf.OffsetOfAddress(semaphore).value_or(0)});
  }
  if (!sites.empty()) return AtMostTheLimit(std::move(sites), name);
  const std::string hint = SuggestNearest(name, {known.begin(), known.end()});
  return UsageError(binary.path(), " has no USDT probe '", name, "'",
                    hint.empty() ? "; `readelf -n` lists those that it has" : hint);
}

bool IsGoProgram(const Binary& binary) {
  const ElfFile& elf = *binary.elf();
  return GoTable::Open(elf) || elf.FindSection(".go.buildinfo") != nullptr ||
         elf.FindSection(".note.go.buildid") != nullptr;
}

}  // namespace pmuagent

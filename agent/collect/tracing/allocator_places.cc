#include "agent/collect/tracing/allocator_places.h"

#include <map>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "agent/base/interner.h"
#include "agent/collect/tracing/probed_files.h"
#include "agent/target/elf/symbol_reader.h"
#include "agent/target/symbols/plt_names.h"
#include "agent/target/unwind/control_flow.h"
#include "pmuagent/allocations.h"

namespace pmuagent {
namespace {

constexpr size_t kMostPlaces = 256;

// Without the prefix of jemalloc, tcmalloc or mimalloc.
uint64_t RoleOfCFunction(StringView name) {
  static const std::map<StringView, uint64_t> roles = {
      {"malloc", PA_ALLOCATES_0},
      {"valloc", PA_ALLOCATES_0},
      {"pvalloc", PA_ALLOCATES_0},
      {"mallocx", PA_ALLOCATES_0},
      {"zalloc", PA_ALLOCATES_0},
      {"malloc_aligned", PA_ALLOCATES_0},
      {"zalloc_aligned", PA_ALLOCATES_0},
      {"calloc", PA_ALLOCATES_0 | PA_ALLOCATES_1},
      {"memalign", PA_ALLOCATES_1},
      {"aligned_alloc", PA_ALLOCATES_1},
      {"posix_memalign", PA_ALLOCATES_2 | PA_STORES_AT_0},
      {"realloc", PA_FREES_0 | PA_ALLOCATES_1},
      {"rallocx", PA_FREES_0 | PA_ALLOCATES_1},
      {"realloc_aligned", PA_FREES_0 | PA_ALLOCATES_1},
      {"reallocarray", PA_FREES_0 | PA_ALLOCATES_1 | PA_ALLOCATES_2},
      {"free", PA_FREES_0},
      {"free_sized", PA_FREES_0},
      {"free_aligned_sized", PA_FREES_0},
      {"dallocx", PA_FREES_0},
      {"sdallocx", PA_FREES_0}};
  for (const char* prefix : {"je_", "_rjem_", "tc_", "mi_"}) absl::ConsumePrefix(&name, prefix);
  return roles.contains(name) ? roles.at(name) : 0;
}

// Operators new and delete, but not those that place an object in given memory.
uint64_t RoleOfOperator(StringView name) {
  if (name.size() < 5 || name.find('.') != StringView::npos) return 0;
  const StringView start = name.substr(0, 5);
  if (start == "_Znwm" || start == "_Znam") return name.substr(5) == "Pv" ? 0 : PA_ALLOCATES_0;
  return (start == "_ZdlP" || start == "_ZdaP") && name.substr(5) != "vS_" ? PA_FREES_0 : 0;
}

struct AllocatorFunctions {
  void Search(const ElfFile& elf) {
    ForEachDefinedSymbol(elf, [&](StringView name, const Elf64_Sym& symbol) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) return;
      const uint64_t role = RoleOfCFunction(name) | RoleOfOperator(name);
      if (role != 0) roles.try_emplace(symbol.st_value, role);
      has_malloc |= role != 0 && absl::EndsWith(name, "malloc");
    });
  }

  std::map<uint64_t, uint64_t> roles;  // By address.
  bool has_malloc = false;
};

bool IsInPlt(const ElfFile& elf, uint64_t address) {
  return std::ranges::any_of(elf.sections(), [&](const Section& section) {
    return section.name.starts_with(".plt") &&
           address - section.header.sh_addr < section.header.sh_size;
  });
}

// Adds the places at which a call of the function can end. A library may jump to its own functions
// through its PLT. calloc may end with a jump to memset, whose stub has no name in the C library.
void AddReturns(const ElfFile& elf, const ControlFlow& flow, uint64_t entry, bool is_calloc,
                std::map<uint64_t, uint64_t>& cookies) {
  constexpr size_t kMostFunctions = 16;
  const std::optional<SymbolReader> exported = SymbolReader::Open(elf, SHT_DYNSYM);
  PltNames stubs(elf);
  Interner<uint64_t> entries;
  entries.Intern(entry);
  for (uint32_t index = 0; index < entries.size() && index < kMostFunctions; ++index) {
    const ControlFlow::Frame frame = flow.FrameFrom(entries[index]).value_or(ControlFlow::Frame{});
    for (const uint64_t place : frame.returns) cookies[place] |= PA_ALLOCATOR_RETURNS;
    for (const ControlFlow::Jump& jump : frame.jumps) {
      if (!IsInPlt(elf, jump.to) || IsInPlt(elf, jump.from)) continue;
      const std::string name = stubs.TargetOf(jump.to);
      const auto symbol = exported && !name.empty() ? exported->Find(name) : std::nullopt;
      if (symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC) {
        entries.Intern(symbol->st_value);
      } else if (jump.if_not_taken == 0 && (name == "memset" || (name.empty() && is_calloc))) {
        cookies[jump.from] |= PA_ALLOCATOR_RETURNS | PA_RETURNS_0;
      }
    }
  }
}

}  // namespace

std::vector<AllocatorPlace> FindAllocatorPlaces(ParserContext& context, const FileJob<bool>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr || !IsOfThisMachine(*binary.elf())) return {};
  const ElfFile& elf = *binary.elf();
  AllocatorFunctions functions;
  functions.Search(elf);
  if (!functions.has_malloc || functions.roles.size() > kMostPlaces) return {};
  const ControlFlow flow(elf);
  std::map<uint64_t, uint64_t> cookies;
  for (const auto& [address, role] : functions.roles) {
    if (!flow.IsSafeToProbe(address)) continue;
    cookies[address + flow.BytesBeforeEntryProbe(address)] |= role;
    if ((role & PA_ALLOCATES) != 0)
      AddReturns(elf, flow, address, role == (PA_ALLOCATES_0 | PA_ALLOCATES_1), cookies);
  }
  std::vector<AllocatorPlace> places;
  for (const auto& [address, cookie] : cookies) {
    if (const auto offset = elf.OffsetOfAddress(address); offset && cookies.size() <= kMostPlaces)
      places.push_back({*offset, cookie});
  }
  std::stable_partition(places.begin(), places.end(), [](const AllocatorPlace& place) {
    return (place.cookie & PA_ALLOCATES) == 0;
  });
  return places;
}

}  // namespace pmuagent

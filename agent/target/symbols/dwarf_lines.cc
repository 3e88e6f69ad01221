#include "agent/target/symbols/dwarf_lines.h"

#include <dwarf.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "agent/target/symbols/demangle.h"
#include "agent/target/symbols/split_dwarf.h"

namespace pmuagent {
namespace {

constexpr int kMaxNesting = 256;

std::string Text(const char* text) {
  return text == nullptr ? "" : std::string(text, strnlen(text, 4096));
}

uint32_t NumberOf(Dwarf_Attribute* attribute) {
  Dwarf_Word value = 0;
  dwarf_formudata(attribute, &value);
  return value;
}

uint32_t NumberAttribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return NumberOf(dwarf_attr(&die, name, &attribute));
}

// Debian 12's libdw looks for the target of a reference to a supplementary file in the wrong file.
bool FollowReference(Dwarf_Attribute& reference, Dwarf_Die& target) {
  if (reference.form != DW_FORM_ref_sup4 && reference.form != DW_FORM_ref_sup8)
    return dwarf_formref_die(&reference, &target) != nullptr;
  Dwarf_Off offset = 0;
  std::memcpy(&offset, reference.valp, reference.form == DW_FORM_ref_sup4 ? 4 : 8);
  return dwarf_offdie(dwarf_getalt(dwarf_cu_getdwarf(reference.cu)), offset, &target) != nullptr;
}

// The entry's own attribute, or that of the entry of which it is an instance or the definition.
Dwarf_Attribute* InheritedAttribute(Dwarf_Die die, unsigned name, Dwarf_Attribute& attribute) {
  constexpr int kMostReferences = 16;
  for (int count = 0; count < kMostReferences; ++count) {
    if (dwarf_attr(&die, name, &attribute) != nullptr) return &attribute;
    if ((dwarf_attr(&die, DW_AT_abstract_origin, &attribute) == nullptr &&
         dwarf_attr(&die, DW_AT_specification, &attribute) == nullptr) ||
        !FollowReference(attribute, die))
      break;
  }
  return nullptr;
}

std::string FunctionName(Dwarf_Die& die) {
  Dwarf_Attribute attribute;
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name}) {
    const std::string mangled = Text(dwarf_formstring(InheritedAttribute(die, name, attribute)));
    // In C it is an assembler alias, such as __GI_memcpy.
    if (std::string plain = Demangle(mangled); plain != mangled) return plain;
  }
  return Text(dwarf_formstring(InheritedAttribute(die, DW_AT_name, attribute)));
}

NamedCall CallOf(Dwarf_Die& die) {
  Dwarf_Attribute attribute;
  return {.function = FunctionName(die),
          .start_line = NumberOf(InheritedAttribute(die, DW_AT_decl_line, attribute))};
}

class DwarfReader {
 public:
  explicit DwarfReader(const std::vector<uint64_t>& addresses)
      : addresses_(addresses), names_(addresses.size()) {}

  std::vector<CodeName> Read(Dwarf* dwarf, SplitDwarf& split_dwarf) && {
    Dwarf_Die unit;
    for (Dwarf_CU* current = nullptr;
         dwarf_get_units(dwarf, current, &current, nullptr, nullptr, &unit, nullptr) == 0;) {
      const std::vector<size_t> inside = AddressesIn(unit);
      if (inside.empty()) continue;
      for (const size_t index : inside) names_[index] = {{}};
      if (dwarf_getsrcfiles(&unit, &files_, nullptr) != 0) files_ = nullptr;
      Dwarf_Attribute attribute;
      compiled_in_ = Text(dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &attribute)));
      split_ = split_dwarf.Open(unit);
      VisitChildren(split_ ? split_->root : unit, 0);
      split_.reset();
      for (const size_t index : inside) SetInnermostLine(unit, index);
    }
    return std::move(names_);
  }

 private:
  // libdw has joined the unit's folder only to those files that lie directly in it.
  std::string PathOf(const char* file) const {
    const std::filesystem::path path = Text(file);
    const bool needs_folder = !path.empty() && compiled_in_.starts_with('/');
    return (needs_folder ? compiled_in_ / path : path).lexically_normal();
  }

  DwarfRanges RangesOf(Dwarf_Die& die) const {
    if (split_) return split_->RangesOf(die);
    DwarfRanges ranges;
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &start, &end)) > 0;)
      ranges.emplace_back(start, end);
    return ranges;
  }

  std::vector<size_t> AddressesIn(Dwarf_Die& die) const {
    std::vector<size_t> inside;
    for (const auto& [start, end] : RangesOf(die)) {
      if (start <= 1) continue;  // Where the linker leaves what it has discarded.
      for (auto address = std::lower_bound(addresses_.begin(), addresses_.end(), start);
           address != addresses_.end() && *address < end; ++address) {
        inside.push_back(address - addresses_.begin());
      }
    }
    return inside;
  }

  void VisitChildren(Dwarf_Die& parent, int depth) {
    Dwarf_Die die;
    if (depth > kMaxNesting || dwarf_child(&parent, &die) != 0) return;
    do {
      const int tag = dwarf_tag(&die);
      if (tag == DW_TAG_subprogram) {
        for (const size_t index : AddressesIn(die)) names_[index] = {CallOf(die)};
      } else if (tag == DW_TAG_inlined_subroutine && !AddInlinedCall(die)) {
        continue;
      }
      VisitChildren(die, depth + 1);
    } while (dwarf_siblingof(&die, &die) == 0);
  }

  bool AddInlinedCall(Dwarf_Die& die) {
    const std::vector<size_t> inside = AddressesIn(die);
    for (const size_t index : inside) {
      CodeName& name = names_[index];
      if (name.empty()) continue;
      name.back().file =
          PathOf(dwarf_filesrc(files_, NumberAttribute(die, DW_AT_call_file), nullptr, nullptr));
      name.back().line = NumberAttribute(die, DW_AT_call_line);
      name.push_back(CallOf(die));
    }
    return !inside.empty();
  }

  void SetInnermostLine(Dwarf_Die& unit, size_t index) {
    Dwarf_Line* line = dwarf_getsrc_die(&unit, addresses_[index]);
    int number = 0;
    if (dwarf_lineno(line, &number) != 0) return;
    names_[index].back().file = PathOf(dwarf_linesrc(line, nullptr, nullptr));
    names_[index].back().line = number;
  }

  const std::vector<uint64_t>& addresses_;
  std::vector<CodeName> names_;
  Dwarf_Files* files_ = nullptr;
  std::string compiled_in_;
  std::optional<SplitUnit> split_;  // While the entries of such a unit are being visited.
};

}  // namespace

std::vector<CodeName> ReadDwarfLines(const Binary& binary, const ElfFile& elf,
                                     const ElfFile* shared,
                                     const std::vector<uint64_t>& addresses) {
  std::optional<DwarfSections> shared_sections;
  const std::shared_ptr<Dwarf> shared_dwarf =
      shared != nullptr ? shared_sections.emplace(*shared, false).Open() : nullptr;
  const DwarfSections sections(elf, false);
  const std::shared_ptr<Dwarf> dwarf = sections.Open();
  if (!dwarf) return std::vector<CodeName>(addresses.size());
  if (shared_dwarf) dwarf_setalt(dwarf.get(), shared_dwarf.get());
  SplitDwarf split_dwarf(binary, sections);
  return DwarfReader(addresses).Read(dwarf.get(), split_dwarf);
}

}  // namespace pmuagent

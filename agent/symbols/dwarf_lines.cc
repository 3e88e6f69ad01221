#include "agent/symbols/dwarf_lines.h"

#include <dwarf.h>

#include <algorithm>

#include <elfutils/libdw.h>

#include "agent/base/gzip.h"
#include "agent/symbols/demangle.h"

namespace pmuagent {
namespace {

constexpr int kMaxNesting = 256;

std::string Text(const char* text) {
  return text == nullptr ? "" : std::string(text, strnlen(text, 4096));
}

uint32_t NumberAttribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &value);
  return value;
}

std::string FunctionName(Dwarf_Die& die) {
  Dwarf_Attribute attribute;
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name}) {
    const std::string mangled =
        Text(dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute)));
    // In C it is an assembler alias, such as __GI_memcpy.
    if (std::string plain = Demangle(mangled); plain != mangled) return plain;
  }
  return Text(dwarf_diename(&die));
}

class DwarfReader {
 public:
  explicit DwarfReader(const std::vector<uint64_t>& addresses)
      : addresses_(addresses), names_(addresses.size()) {}

  std::vector<CodeName> Read(Dwarf* dwarf) && {
    Dwarf_Die unit;
    for (Dwarf_CU* current = nullptr;
         dwarf_get_units(dwarf, current, &current, nullptr, nullptr, &unit, nullptr) == 0;) {
      const std::vector<size_t> inside = AddressesIn(unit);
      if (inside.empty()) continue;
      for (const size_t index : inside) names_[index] = {{}};
      if (dwarf_getsrcfiles(&unit, &files_, nullptr) != 0) files_ = nullptr;
      VisitChildren(unit, 0);
      for (const size_t index : inside) SetInnermostLine(unit, index);
    }
    return std::move(names_);
  }

 private:
  std::vector<size_t> AddressesIn(Dwarf_Die& die) const {
    std::vector<size_t> inside;
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &start, &end)) > 0;) {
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
        for (const size_t index : AddressesIn(die)) names_[index] = {{FunctionName(die)}};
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
          Text(dwarf_filesrc(files_, NumberAttribute(die, DW_AT_call_file), nullptr, nullptr));
      name.back().line = NumberAttribute(die, DW_AT_call_line);
      name.push_back({FunctionName(die)});
    }
    return !inside.empty();
  }

  void SetInnermostLine(Dwarf_Die& unit, size_t index) {
    Dwarf_Line* line = dwarf_getsrc_die(&unit, addresses_[index]);
    int number = 0;
    if (dwarf_lineno(line, &number) != 0) return;
    names_[index].back().file = Text(dwarf_linesrc(line, nullptr, nullptr));
    names_[index].back().line = number;
  }

  const std::vector<uint64_t>& addresses_;
  std::vector<CodeName> names_;
  Dwarf_Files* files_ = nullptr;
};

// libdw would do it with zlib, which takes three times as long.
bool Inflate(Elf_Scn* section) {
  GElf_Chdr header{};
  Elf_Data* data = elf_getdata(section, nullptr);
  if (gelf_getchdr(section, &header) == nullptr || header.ch_type != ELFCOMPRESS_ZLIB) return false;
  auto plain = std::make_unique_for_overwrite<char[]>(header.ch_size);
  if (!InflateInto(StringView(static_cast<char*>(data->d_buf), data->d_size).substr(sizeof(header)),
                   {plain.get(), header.ch_size}))
    return false;
  *data = {.d_buf = plain.release(),
           .d_type = ELF_T_BYTE,
           .d_version = EV_CURRENT,
           .d_size = header.ch_size,
           .d_align = 1};
  return true;
}

// The process ends soon after, so nothing here is freed.
Dwarf* OpenDwarf(const ElfFile& file) {
  constexpr std::array<StringView, 4> kUnused = {".debug_loc", ".debug_loclists", ".debug_macro",
                                                 ".debug_frame"};
  Elf* elf = elf_begin(file.fd().get(), ELF_C_READ_MMAP_PRIVATE, nullptr);
  for (const Section& section : file.sections()) {
    Elf_Scn* stored = elf_getscn(elf, &section - file.sections().data());
    GElf_Shdr header = section.header;
    if (std::find(kUnused.begin(), kUnused.end(), section.name) != kUnused.end()) {
      header.sh_type = SHT_NOBITS;
    } else if ((header.sh_flags & SHF_COMPRESSED) != 0 && file.is_64_bit() && Inflate(stored)) {
      header.sh_flags &= ~uint64_t{SHF_COMPRESSED};
    } else {
      continue;
    }
    gelf_update_shdr(stored, &header);
  }
  return elf == nullptr ? nullptr : dwarf_begin_elf(elf, DWARF_C_READ, nullptr);
}

}  // namespace

std::vector<CodeName> ReadDwarfLines(const ElfFile& elf, const ElfFile* shared,
                                     const std::vector<uint64_t>& addresses) {
  Dwarf* dwarf = OpenDwarf(elf);
  if (dwarf == nullptr) return std::vector<CodeName>(addresses.size());
  if (shared != nullptr) dwarf_setalt(dwarf, OpenDwarf(*shared));
  return DwarfReader(addresses).Read(dwarf);
}

}  // namespace pmuagent

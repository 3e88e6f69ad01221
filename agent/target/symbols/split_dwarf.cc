#include "agent/target/symbols/split_dwarf.h"

#include <dwarf.h>

#include "agent/base/byte_reader.h"
#include "agent/target/elf/debug_files.h"

namespace pmuagent {
namespace {

constexpr char kRangeLists[] = ".debug_rnglists.dwo";

// Either of two attributes, which are the standard one and GNU's forerunner.
Dwarf_Attribute* EitherAttribute(Dwarf_Die& die, unsigned name, unsigned gnu_name,
                                 Dwarf_Attribute& found) {
  return dwarf_attr(&die, dwarf_hasattr(&die, name) != 0 ? name : gnu_name, &found);
}

// The number as it is stored, which libdw would try to resolve.
uint64_t RawValue(const Dwarf_Attribute* attribute) {
  if (attribute == nullptr) return 0;
  const auto bytes = [&](size_t count) {
    return StringView(reinterpret_cast<const char*>(attribute->valp), count);
  };
  if (attribute->form == DW_FORM_sec_offset) return ByteReader(bytes(4)).Read<uint32_t>();
  uint64_t value = 0;
  if (attribute->form < DW_FORM_addrx1 || attribute->form > DW_FORM_addrx4)
    return ByteReader(bytes(10)).Uleb();
  std::memcpy(&value, attribute->valp, attribute->form - DW_FORM_addrx1 + 1);
  return value;
}

StringView From(StringView section, uint64_t offset) {
  return section.substr(std::min<uint64_t>(offset, section.size()));
}

uint64_t AddressAt(const SplitUnit& unit, uint64_t index) {
  return ByteReader(unit.addresses, index * sizeof(uint64_t)).Read<uint64_t>();
}

DwarfRanges ReadOldRangeList(const SplitUnit& unit, uint64_t offset) {
  DwarfRanges ranges;
  uint64_t base = unit.base_address;
  for (ByteReader reader(unit.range_lists, offset);;) {
    const auto start = reader.Read<uint64_t>();
    const auto end = reader.Read<uint64_t>();
    if (start == 0 && end == 0) return ranges;
    if (start == UINT64_MAX) {
      base = end;
    } else {
      ranges.emplace_back(base + start, base + end);
    }
  }
}

DwarfRanges ReadRangeList(const SplitUnit& unit, uint64_t offset) {
  DwarfRanges ranges;
  uint64_t base = unit.base_address;
  for (ByteReader reader(unit.range_lists, offset);;) {
    const auto kind = reader.Read<uint8_t>();
    if (kind == DW_RLE_end_of_list || kind > DW_RLE_offset_pair) return ranges;
    const uint64_t first = reader.Uleb();
    if (kind == DW_RLE_base_addressx) {
      base = AddressAt(unit, first);
      continue;
    }
    const uint64_t second = reader.Uleb();
    const uint64_t start = kind == DW_RLE_offset_pair ? base + first : AddressAt(unit, first);
    ranges.emplace_back(start, kind == DW_RLE_offset_pair   ? base + second
                               : kind == DW_RLE_startx_endx ? AddressAt(unit, second)
                                                            : start + second);
  }
}

bool FindUnitWithId(uint64_t wanted, SplitUnit& unit) {
  for (Dwarf_CU* current = nullptr;
       unit.dwarf && dwarf_get_units(unit.dwarf.get(), current, &current, &unit.version, nullptr,
                                     &unit.root, nullptr) == 0;) {
    uint64_t id = 0;
    uint8_t type = 0;
    dwarf_cu_info(current, nullptr, &type, nullptr, nullptr, &id, nullptr, &unit.offset_bytes);
    if (id == wanted && type != DW_UT_split_type) return true;
  }
  return false;
}

// A package's index is a hash table of ids with a row for each, and then tables of offsets and of
// sizes that have a column for each kind of section.
DwarfSections::Parts PartsOfUnit(const DwarfSections& package, StringView index, uint64_t id) {
  const auto word = [&](uint64_t offset) -> uint64_t {
    return ByteReader(index, offset).Read<uint32_t>();
  };
  const uint64_t columns = std::min<uint64_t>(word(4), 8);
  const uint64_t units = word(8);
  const uint64_t slots = std::min<uint64_t>(word(12), index.size() / 12);
  uint64_t row = 0;
  for (uint64_t probe = 0; probe < slots && row == 0; ++probe) {
    const uint64_t slot = (id + probe * (id >> 32 | 1)) & (slots - 1);
    row = word(16 + 8 * slots + 4 * slot);
    if (row == 0) break;
    if (ByteReader(index, 16 + 8 * slot).Read<uint64_t>() != id) row = 0;
  }
  const std::map<uint64_t, std::string> names = {{1, ".debug_info.dwo"},
                                                 {3, ".debug_abbrev.dwo"},
                                                 {4, ".debug_line.dwo"},
                                                 {6, ".debug_str_offsets.dwo"},
                                                 {8, kRangeLists}};
  DwarfSections::Parts parts;
  for (uint64_t column = 0; row != 0 && column < columns; ++column) {
    const auto cell = [&](uint64_t of_row) {
      return word(16 + 12 * slots + 4 * (of_row * columns + column));
    };
    if (const auto name = names.find(cell(0)); name != names.end())
      parts[name->second] = From(package.Get(name->second), cell(row)).substr(0, cell(units + row));
  }
  return parts;
}

}  // namespace

DwarfRanges SplitUnit::RangesOf(Dwarf_Die& entry) const {
  Dwarf_Attribute first;
  if (dwarf_attr(&entry, DW_AT_ranges, &first) != nullptr) {
    const uint64_t value = RawValue(&first);
    if (version < 5) return ReadOldRangeList(*this, value);
    const uint64_t header_bytes = offset_bytes == 8 ? 20 : 12;
    const auto listed =
        ByteReader(range_lists, header_bytes + offset_bytes * value).Read<uint32_t>();
    return ReadRangeList(*this, first.form == DW_FORM_rnglistx ? header_bytes + listed : value);
  }
  Dwarf_Attribute last;
  Dwarf_Word size = 0;
  if (dwarf_attr(&entry, DW_AT_low_pc, &first) == nullptr ||
      dwarf_formudata(dwarf_attr(&entry, DW_AT_high_pc, &last), &size) != 0)
    return {};
  const uint64_t start = AddressAt(*this, RawValue(&first));
  return {{start, start + size}};
}

bool SplitDwarf::OpenInPackage(uint64_t id, SplitUnit& unit) {
  if (!std::exchange(package_was_sought_, true)) {
    package_file_ = FindDwarfPackage(binary_);
    if (package_file_) {
      package_.emplace(*package_file_, true);
      package_index_ = package_file_->ReadSection(package_file_->FindSection(".debug_cu_index"));
    }
  }
  if (!package_) return false;
  DwarfSections::Parts parts = PartsOfUnit(*package_, package_index_, id);
  if (parts.empty()) return false;
  unit.dwarf = package_->Open(parts);
  unit.range_lists = parts[kRangeLists];
  return FindUnitWithId(id, unit);
}

std::optional<SplitUnit> SplitDwarf::Open(Dwarf_Die& skeleton) {
  Dwarf_Attribute attribute;
  const char* name =
      dwarf_formstring(EitherAttribute(skeleton, DW_AT_dwo_name, DW_AT_GNU_dwo_name, attribute));
  uint64_t id = 0;
  uint8_t address_bytes = 0;
  dwarf_cu_info(skeleton.cu, nullptr, nullptr, nullptr, nullptr, &id, &address_bytes, nullptr);
  if (name == nullptr || address_bytes != sizeof(uint64_t)) return std::nullopt;
  SplitUnit unit;
  if (!OpenInPackage(id, unit)) {
    const char* folder = dwarf_formstring(dwarf_attr(&skeleton, DW_AT_comp_dir, &attribute));
    unit.file = FindSplitDwarfFile(
        binary_, folder != nullptr ? folder : "", name, [&](const ElfFile& candidate) {
          unit.dwarf = nullptr;
          unit.sections = std::make_unique<DwarfSections>(candidate, true);
          unit.dwarf = unit.sections->Open();
          unit.range_lists = unit.sections->Get(kRangeLists);
          return FindUnitWithId(id, unit);
        });
    if (!unit.file) return std::nullopt;
  }
  Dwarf_Addr base = 0;
  if (dwarf_lowpc(&skeleton, &base) == 0) unit.base_address = base;
  unit.addresses =
      From(skeletons_.Get(".debug_addr"),
           RawValue(EitherAttribute(skeleton, DW_AT_addr_base, DW_AT_GNU_addr_base, attribute)));
  if (unit.version < 5)
    unit.range_lists = From(skeletons_.Get(".debug_ranges"),
                            RawValue(dwarf_attr(&skeleton, DW_AT_GNU_ranges_base, &attribute)));
  return unit;
}

}  // namespace pmuagent

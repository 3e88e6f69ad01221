// Finds the unit that a skeleton in a binary's DWARF stands for, in a .dwo file or a .dwp package.
// libdw would open the file by itself, which the sandbox forbids, and knows no packages before
// 0.191. So the unit is opened on its own, and its addresses are looked up here.
#pragma once

#include <optional>
#include <vector>

#include "agent/target/elf/binary.h"
#include "agent/target/symbols/dwarf_file.h"

namespace pmuagent {

// The first address of a range, and the one after its last.
using DwarfRanges = std::vector<std::pair<uint64_t, uint64_t>>;

struct SplitUnit {
  DwarfRanges RangesOf(Dwarf_Die& entry) const;

  std::unique_ptr<ElfFile> file;  // These two are null for a unit of a package.
  std::unique_ptr<DwarfSections> sections;
  std::shared_ptr<Dwarf> dwarf;
  Dwarf_Die root{};
  uint16_t version = 0;
  uint8_t offset_bytes = 0;
  uint64_t base_address = 0;
  StringView addresses;    // The unit's part of .debug_addr.
  StringView range_lists;  // Its part of .debug_rnglists.dwo, or before DWARF 5 of .debug_ranges.
};

class SplitDwarf {
 public:
  // `skeletons` are the sections of the binary or of its debug file.
  SplitDwarf(const Binary& binary, const DwarfSections& skeletons)
      : binary_(binary), skeletons_(skeletons) {}

  // Nothing if the unit is no skeleton, or no file has a unit with its id.
  std::optional<SplitUnit> Open(Dwarf_Die& skeleton);

 private:
  bool OpenInPackage(uint64_t id, SplitUnit& unit);

  const Binary& binary_;
  const DwarfSections& skeletons_;
  bool package_was_sought_ = false;
  std::unique_ptr<ElfFile> package_file_;
  std::optional<DwarfSections> package_;
  std::string package_index_;
};

}  // namespace pmuagent

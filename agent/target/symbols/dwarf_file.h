// Opens an ELF file's DWARF with libdw. The conditions of ReadDwarfLines apply.
#pragma once

#include <list>
#include <map>

#include <elfutils/libdw.h>

#include "agent/target/elf/elf_file.h"

namespace pmuagent {

// The debug sections of a file, unpacked. libdw knows no zstd before 0.189, and takes three times
// as long with zlib.
class DwarfSections {
 public:
  // With `is_split` it takes the .dwo sections, and otherwise the others.
  DwarfSections(const ElfFile& file, bool is_split);
  DwarfSections(const DwarfSections&) = delete;
  DwarfSections& operator=(const DwarfSections&) = delete;

  // Empty if there is none.
  StringView Get(const std::string& name) const;

  // These parts stand in for the whole sections of their names.
  using Parts = std::map<std::string, StringView>;
  // Null if there is no DWARF. It must not outlive this object.
  std::shared_ptr<Dwarf> Open(const Parts& parts = {}) const;

 private:
  std::shared_ptr<Elf> NewElf() const;
  void JoinSectionsOfOneName();

  const ElfFile& file_;
  std::shared_ptr<Elf> mapped_;
  std::list<std::string> unpacked_;
  std::map<size_t, StringView> contents_;  // By the section's index.
};

}  // namespace pmuagent

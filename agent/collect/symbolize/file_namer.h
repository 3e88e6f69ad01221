// Names offsets in targets' files by asking the sandbox, and keeps the work for later windows: the
// parser keeps its symbol tables, and this keeps what DWARF has said. Each has a budget of bytes.
// Only the symbolizer uses it: on its own thread in the daemon, and otherwise on the main thread.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/collect/symbolize/namer.h"
#include "agent/target/elf/naming_options.h"

namespace pmuagent {

class FileNamer : public Namer {
 public:
  // With `has_many_windows` false, nothing is kept.
  FileNamer(Sandbox& sandbox, const NamingOptions& options, bool has_many_windows)
      : options_(options), keeps_names_(has_many_windows), symbols_(sandbox), dwarf_(sandbox) {}

  absl::StatusOr<std::vector<NamedOffset>> Name(const TargetFile& file,
                                                const std::vector<uint64_t>& offsets) override;

  // The second step of Name, for offsets that have the names of their symbols.
  void AddDwarfNames(const TargetFile& file, const std::vector<uint64_t>& offsets,
                     std::vector<NamedOffset>& named);

  std::vector<std::string> NameVariables(const TargetFile& file,
                                         const std::vector<uint64_t>& addresses) override;

  // Every few minutes it starts afresh, so that debug files which have
  // been installed are found, and deleted files are let go of.
  void EndWindow() override;

  // The offsets that DWARF has been read for, as against found in the cache.
  uint64_t dwarf_lookups() const { return dwarf_lookups_; }

 private:
  using DwarfNames =
      absl::flat_hash_map<std::pair<uint32_t, uint64_t>, CodeName>;  // By file, offset.

  void Remember(uint32_t file_id, uint64_t offset, const CodeName& name);

  const NamingOptions options_;
  const bool keeps_names_;
  TargetReader symbols_;
  TargetReader dwarf_;  // libdw is given a new process for each file.
  uint64_t fresh_since_ns_ = 0;
  uint64_t debug_files_fetched_ = 0;  // By then.
  // When the recent names fill half of the budget they become the older ones, and those are
  // dropped.
  DwarfNames recent_;
  DwarfNames older_;
  size_t recent_bytes_ = 0;
  uint64_t dwarf_lookups_ = 0;
};

}  // namespace pmuagent

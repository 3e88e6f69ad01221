// The files that a perf.data file's processes had mapped, and the builds of them that are on this
// machine. It has their unwind rules and their variables.
#pragma once

#include <deque>

#include "agent/collect/perf/side_band_records.h"
#include "agent/collect/perf_data/header.h"
#include "agent/collect/symbolize/namer.h"
#include "agent/target/process/data_place.h"
#include "agent/target/unwind/rule_compiler.h"
#include "agent/target/unwind/rule_store.h"
#include "agent/target/unwind/stack_copy.h"

namespace pmuagent {

class RecordedFiles : public Namer {
 public:
  // A binary that was changed after `written_ns` is not believed unless it has the right build id.
  RecordedFiles(const PerfHeader& header, uint64_t written_ns)
      : header_(header), written_ns_(written_ns) {}

  // Gives a mapping's file its id, which is never 0.
  uint32_t Add(const SideBandRecord& mmap);
  // It has a path, a build id and an inode, and no descriptor.
  TargetFile Describe(uint32_t id);
  std::vector<LoadSegment> SegmentsOf(uint32_t id);
  FrameRule RuleIn(uint32_t id, uint64_t offset);

  // Code is named when the profile is loaded, as that of every other stored file is.
  absl::StatusOr<std::vector<NamedOffset>> Name(const TargetFile& /*file*/,
                                                const std::vector<uint64_t>& offsets) override {
    return std::vector<NamedOffset>(offsets.size());
  }
  std::vector<std::string> NameVariables(const TargetFile& described,
                                         const std::vector<uint64_t>& addresses) override;

 private:
  struct File {
    Module module;
    bool was_sought = false;
    bool is_here = false;
    std::optional<Binary> binary;
    std::unique_ptr<RuleCompiler> compiler;
  };

  // It has its build id, but its binary may have been closed.
  File& Sought(uint32_t id);
  File& Opened(uint32_t id);
  void KeepOpen(File& file, std::optional<Binary> binary);

  const PerfHeader& header_;
  const uint64_t written_ns_;
  std::map<std::tuple<std::string, std::string, uint64_t>, uint32_t> ids_;
  std::deque<File> files_;        // At their id less PA_FIRST_FILE_ID.
  std::deque<File*> open_files_;  // The one that was opened first leads.
  std::vector<uint64_t> arena_;
  std::optional<RuleStore> rules_;
};

}  // namespace pmuagent

// Has the sandbox look into each new file and compile its unwind rules, a chunk at a time, and
// passes the results on to BPF. Only the unwinder's thread uses it.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/kernel/unwind_tables.h"
#include "agent/process/file_table.h"
#include "agent/record/idle_files.h"
#include "agent/unwind/rule_store.h"
#include "agent/unwind/stack_copy.h"

namespace pmuagent {

class RuleLoader {
 public:
  // `tables` is null for a source that does not unwind by itself.
  RuleLoader(const ProcFs& proc, ProcessTable& processes, TargetReader& reader,
             const UnwindTables* tables);

  FileTable& files() { return files_; }

  // `file` is null for anonymous memory, and `address` is only used then.
  FrameRule RuleIn(const TargetFile* file, uint64_t offset, uint64_t address);
  // For a file that BPF has reported by its key. Nothing if we do not know the key.
  std::optional<FrameRule> RuleByKey(const pa_file_key& key, uint64_t offset, uint64_t address);
  // Tells BPF the key that the file has now, which a change of its times may have altered.
  void PublishAgain(const TargetFile& file) { Publish(file); }
  // Tells BPF that there are no rules to be had, so that it does not ask again.
  void PublishWithoutRules(const pa_file_key& key, const TargetFile* file);

  // These load rules ahead of the first sample.
  void PreloadCommonLibraries();
  void Preload(const std::string& path);

  // Between windows: lets go of files that are no longer used.
  void CloseIdleFiles(const std::set<uint32_t>& used);

  const std::vector<std::string>& warnings() const { return warnings_; }
  uint64_t TakeChunksLoaded();

 private:
  using FileKey = std::array<uint64_t, 4>;

  struct PublishedFile {
    pa_file entry{};
    bool is_withdrawn = false;
  };

  absl::Status Inspect(TargetFile& file);
  void Publish(const TargetFile& file);
  void PublishEntry(const pa_file_key& key, const pa_file& entry);
  void PublishLayout(uint32_t file_id, const pa_runtime_layout& layout);
  // Returns false if the file has stalled.
  bool LoadChunks(const TargetFile& file, const std::vector<uint64_t>& offsets);
  void Preload(const TargetFile& file);

  TargetReader& reader_;
  const UnwindTables* tables_;
  std::vector<uint64_t> own_arena_;  // Without tables.
  RuleStore rules_;
  std::map<FileKey, PublishedFile> published_;
  std::map<uint32_t, uint16_t> layouts_;  // By file id, their indexes in BPF's table.
  std::set<uint32_t> damaged_;            // The parser did not survive these files.
  IdleFiles idle_files_;
  std::vector<std::string> warnings_;
  uint64_t reported_chunks_ = 0;
  FileTable files_;  // It comes last, because making it inspects the vDSO.
};

}  // namespace pmuagent

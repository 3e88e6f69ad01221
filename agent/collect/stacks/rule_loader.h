// Has the sandbox look into each new file and compile its unwind rules, a chunk at a time, and
// passes the results on to BPF. Only the unwinder's thread uses it.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/collect/kernel/unwind_tables.h"
#include "agent/collect/stacks/idle_files.h"
#include "agent/target/process/file_table.h"
#include "agent/target/unwind/rule_store.h"
#include "agent/target/unwind/stack_copy.h"

namespace pmuagent {

class RuleLoader {
 public:
  // `tables` is null for a source that does not unwind by itself.
  RuleLoader(const ProcFs& proc, ProcessTable& processes, TargetReader& reader,
             const UnwindTables* tables);

  FileTable& files() { return files_; }

  // `file` is null for anonymous memory, and `address` is only used then.
  FrameRule RuleIn(const TargetFile* file, uint64_t offset, uint64_t address);
  // For the file that BPF has reported with a miss. Nothing if we do not know it.
  std::optional<FrameRule> RuleByKey(const pa_sample& miss, uint64_t address);
  // Tells BPF the key that the file has now, which a change of its times may have altered.
  void PublishAgain(const TargetFile& file) { Publish(file); }
  // These two hold until the next call of AskAgain. The first tells BPF that there are no rules to
  // be had. The second tells it which file, if any, the code at a key of copied code is from.
  void PublishWithoutRules(const pa_file_key& key, const TargetFile* file);
  void PublishCopiedCode(const pa_file_key& key, const TargetFile* file,
                         uint64_t offset_minus_address);
  // Has BPF miss those again, since what could not be opened then may be opened now.
  void AskAgain();

  // Null unless the file is a runtime's.
  const pa_runtime_layout* LayoutOf(uint32_t file_id) const;

  // These load rules ahead of the first sample.
  void PreloadCommonLibraries();
  void Preload(const std::string& path);
  void PreloadOwnCodeNear(uint64_t address);

  // Between windows: lets go of files that are no longer used.
  void CloseIdleFiles(const std::set<uint32_t>& used);

  void WarnOfRuntime(StringView warning);
  const std::vector<std::string>& warnings() const { return warnings_; }
  uint64_t TakeChunksLoaded();

 private:
  using FileKey = std::array<uint64_t, 4>;

  struct PublishedFile {
    pa_file entry{};
    bool is_withdrawn = false;
    bool is_temporary = false;
  };

  absl::Status Inspect(TargetFile& file);
  void Publish(const TargetFile& file);
  void PublishEntry(const pa_file_key& key, const pa_file& entry);
  void PublishForAWhile(const pa_file_key& key, const pa_file& entry);
  void WithdrawOldestTemporary();
  bool HasJitCode(uint32_t file_id) const;
  pa_file EntryOf(const TargetFile& file) const;
  void PublishLayout(uint32_t file_id, const pa_runtime_layout& layout);
  // Returns false if the file has stalled.
  bool LoadChunks(const TargetFile& file, const std::vector<uint64_t>& offsets);
  void Preload(const TargetFile& file);

  TargetReader& reader_;
  const UnwindTables* tables_;
  std::vector<uint64_t> own_arena_;  // Without tables.
  RuleStore rules_;
  // Misses share their outer frames, and a search of the arena is slow with cold caches.
  std::array<FrameRule, 1024> recent_rules_;
  std::map<FileKey, PublishedFile> published_;
  std::deque<FileKey> temporary_;  // Of those, the ones that AskAgain withdraws.
  // By file id, with their indexes in BPF's table.
  std::map<uint32_t, std::pair<uint16_t, pa_runtime_layout>> layouts_;
  std::set<uint32_t> damaged_;  // The parser did not survive these files.
  IdleFiles idle_files_;
  std::vector<std::string> warnings_;
  uint64_t reported_chunks_ = 0;
  FileTable files_;  // It comes last, because making it inspects the vDSO.
};

}  // namespace pmuagent

// Opens the files that processes have mapped, each version once, and gives them the ids that frames
// hold. Only the unwinder's thread uses it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "agent/process/mapped_files.h"
#include "agent/process/process_table.h"
#include "agent/process/target_file.h"

namespace pmuagent {

class FileTable {
 public:
  // Looks into a new file and fills in its build id. kUnavailable means that it should be tried
  // again later, and any other error that it is not ELF.
  using Inspector = std::function<absl::Status(TargetFile&)>;

  struct Found {
    // The very file that was mapped, or else one that has nothing but its path. Null for memory
    // that holds no file's code.
    const TargetFile* file = nullptr;
    bool is_stalled = false;
  };

  FileTable(const ProcFs& proc, ProcessTable& processes, TargetReader& reader, Inspector inspect);

  Found Resolve(const Process& process, MappedFile& mapped);
  // By its path in our own root; null if it cannot be read.
  const TargetFile* OpenOwn(const std::string& path);

  const TargetFile* Find(uint32_t id) const { return Share(id).get(); }
  std::shared_ptr<const TargetFile> Share(uint32_t id) const;
  bool is_full() const;
  uint32_t next_id() const { return next_id_; }

  // Sorted, and without the vDSO.
  std::vector<uint32_t> Ids() const;
  // `ids` are sorted. They are never used again, since BPF's cache of rules goes by them.
  void Drop(const std::vector<uint32_t>& ids);

 private:
  using Version = std::tuple<dev_t, ino_t, off_t, uint64_t>;

  std::vector<uint32_t> LineageOf(const Process& process);
  Found Adopt(OpenedFile opened);
  const TargetFile* PathOnly(const std::string& path);
  const TargetFile* Add(TargetFile file);

  const ProcFs& proc_;
  ProcessTable& processes_;
  TargetReader& reader_;
  Inspector inspect_;
  std::map<uint32_t, std::shared_ptr<const TargetFile>> files_;
  uint32_t next_id_;
  std::map<Version, const TargetFile*> opened_;
  std::map<std::string, const TargetFile*> paths_only_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const Fd>> roots_;  // By mount and inode.
};

}  // namespace pmuagent

// Opens the files that processes have mapped, each version once, and gives them the ids that frames
// hold. Only the unwinder's thread uses it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "agent/target/process/mapped_files.h"
#include "agent/target/process/process_table.h"
#include "agent/target/process/target_file.h"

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

  const TargetFile* Find(uint32_t id) const;
  std::shared_ptr<const TargetFile> Share(uint32_t id) const;
  // Looks whether the file has been rewritten in place. If so, the next mapping of it gets a new
  // id.
  bool ForgetIfOverwritten(const TargetFile& file);
  uint32_t next_id() const { return next_id_; }

  // Sorted, and without the vDSO.
  std::vector<uint32_t> Ids() const;
  // `ids` are sorted. They are never used again, since BPF's cache of rules goes by them.
  void Drop(const std::vector<uint32_t>& ids);

 private:
  using Version = std::tuple<dev_t, ino_t, off_t, uint64_t>;

  std::vector<uint32_t> LineageOf(const Process& process);
  const TargetFile* FindHeld(const MappedFile& mapped);
  // A new file counts against the share of the process `pid`.
  Found Adopt(OpenedFile opened, uint32_t pid);
  const TargetFile* PathOnly(const std::string& path, bool found_no_room = false);
  const TargetFile* Add(TargetFile file);

  const ProcFs& proc_;
  ProcessTable& processes_;
  TargetReader& reader_;
  Inspector inspect_;
  std::map<uint32_t, std::shared_ptr<const TargetFile>> files_;
  uint32_t next_id_;
  struct Opened {
    const TargetFile* file;
    uint64_t checked_ns;  // Its ctime when its content was last found to be the same.
  };
  std::map<Version, Opened> opened_;
  std::map<uint32_t, uint32_t> openers_;  // For the id of each open file, a pid.
  std::map<uint32_t, size_t> shares_;     // For each such pid, how many files it has.
  std::map<std::pair<std::string, bool>, const TargetFile*> paths_only_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const Fd>> roots_;  // By mount and inode.
};

}  // namespace pmuagent

#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "agent/elf/binary.h"
#include "agent/process/process_table.h"

namespace pmuagent {

// Opens the files that processes have mapped, each version once, and numbers them.
class BinaryTable {
 public:
  // `on_open` sees each new binary that could be read.
  BinaryTable(const ProcFs& proc, ProcessTable& processes,
              std::function<void(const Binary&)> on_open);

  // The very file that was mapped, or else a binary that has nothing but its name. Null for memory
  // that holds no file's code.
  const Binary* Resolve(const Process& process, MappedFile& mapped);

  // A file that is known by its path in our own root; null if it cannot be read.
  const Binary* OpenOwn(const std::string& path);

  const Binary* Find(uint32_t id) const;
  bool is_full() const;

  uint32_t next_id() const { return next_id_; }

  // Sorted, and without the vDSO.
  std::vector<uint32_t> Ids() const;
  // `ids` are sorted. They are never used again, since BPF's cache of rules goes by them.
  void Drop(const std::vector<uint32_t>& ids);

 private:
  using Version = std::tuple<dev_t, ino_t, off_t, uint64_t>;

  std::shared_ptr<Fd> RootOf(const std::string& folder);
  std::vector<std::shared_ptr<Fd>> LikelyRoots(const Process& process);
  const Binary* Open(const Process& process, const MappedFile& mapped, const std::string& path);
  const Binary* Adopt(Fd file, const std::string& path, std::shared_ptr<Fd> root);
  const Binary* NameOnly(const std::string& path);
  const Binary& Add(const std::string& path, std::unique_ptr<ElfFile> elf,
                    std::shared_ptr<Fd> root);

  const ProcFs& proc_;
  ProcessTable& processes_;
  std::function<void(const Binary&)> on_open_;
  std::map<uint32_t, Binary> binaries_;
  uint32_t next_id_;
  std::map<Version, const Binary*> opened_;
  std::map<std::string, const Binary*> named_only_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<Fd>> roots_;  // By mount and inode.
};

}  // namespace pmuagent

#include "agent/process/cgroups.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>
#include <vector>

#include <absl/strings/str_split.h>

namespace pmuagent {

Cgroups::Cgroups(StringView mounts) {
  for (const StringView line : absl::StrSplit(mounts, '\n')) {
    const std::vector<StringView> fields = absl::StrSplit(line, ' ');
    if (fields.size() > 2 && fields[2] == "cgroup2" && mount_.empty())
      mount_ = std::string(fields[1]);
  }
}

absl::StatusOr<Fd> Cgroups::Open(const std::string& path) const {
  for (const std::string& candidate : {path, absl::StrCat(mount_, "/", path)}) {
    Fd folder(open(candidate.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    struct statfs file_system {};
    if (fstatfs(folder.get(), &file_system) == 0 && file_system.f_type == CGROUP2_SUPER_MAGIC) {
      return folder;
    }
  }
  if (mount_.empty()) return Failure("--cgroup needs cgroup v2; mount a cgroup2 file system");
  return UsageError("there is no cgroup v2 '", path, "'; name a folder below ", mount_);
}

// A cgroup's id is its folder's inode number. Later ones are announced by side-band records.
void Cgroups::Scan() {
  const auto add = [&](const std::string& folder) {
    struct stat status {};
    if (stat(folder.c_str(), &status) != 0) return;
    paths_[status.st_ino] = folder == mount_ ? "/" : folder.substr(mount_.size());
  };
  add(mount_);
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(mount_, error), end; entry != end;
       entry.increment(error)) {
    if (entry->is_directory(error)) add(entry->path());
  }
  scanned_ = paths_.size();
}

void Cgroups::ForgetRemoved() {
  earlier_paths_.clear();
  if (paths_.size() < 2 * scanned_ + 64) return;
  earlier_paths_.swap(paths_);
  Scan();
}

const std::string& Cgroups::PathOf(uint64_t id) {
  if (const auto earlier = earlier_paths_.find(id); earlier != earlier_paths_.end())
    return earlier->second;
  return paths_.try_emplace(id, absl::StrCat("[cgroup ", id, "]")).first->second;
}

}  // namespace pmuagent

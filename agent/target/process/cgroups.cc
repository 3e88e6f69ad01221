#include "agent/target/process/cgroups.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"

namespace pmuagent {

Cgroups::Cgroups() {
  const std::string mounts = ReadFile("/proc/self/mounts").value_or("");
  for (const StringView line : absl::StrSplit(mounts, '\n')) {
    const std::vector<StringView> fields = absl::StrSplit(line, ' ');
    if (fields.size() > 2 && fields[2] == "cgroup2" && mount_.empty())
      mount_ = std::string(fields[1]);
  }
  const std::string memberships = ReadFile("/proc/self/cgroup").value_or("");
  records_are_of_v1_ = absl::StrContains(memberships, "perf_event:") ||
                       absl::StrContains(memberships, "perf_event,");
}

absl::StatusOr<uint64_t> Cgroups::IdOf(const std::string& path) const {
  ASSIGN_OR_RETURN(const Fd folder, Open(path, O_PATH));
  return StatusOf(folder).st_ino;
}

absl::StatusOr<Fd> Cgroups::Open(const std::string& path, int flags) const {
  for (const std::string& candidate : {path, absl::StrCat(mount_, "/", path)}) {
    Fd folder(open(candidate.c_str(), flags | O_DIRECTORY | O_CLOEXEC));
    struct statfs file_system {};
    if (fstatfs(folder.get(), &file_system) == 0 && file_system.f_type == CGROUP2_SUPER_MAGIC)
      return folder;
  }
  if (mount_.empty()) return Failure("--cgroup needs cgroup v2; mount a cgroup2 file system");
  return UsageError("there is no cgroup v2 '", path, "'; name a folder below ", mount_);
}

void Cgroups::OnCreate(uint64_t id, std::string path) {
  if (!records_are_of_v1_) paths_[id] = std::move(path);
}

// A cgroup's id is its folder's inode number. A recursive iterator would end at the first folder
// that is removed under it.
void Cgroups::Scan() {
  for (std::vector<std::string> folders = {mount_}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    struct stat status {};
    if (stat(folder.c_str(), &status) != 0) continue;
    paths_[status.st_ino] = folder == mount_ ? "/" : folder.substr(mount_.size());
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error)) {
      if (entry->is_directory(error)) folders.push_back(entry->path());
    }
  }
  scanned_ = paths_.size();
}

void Cgroups::ForgetRemoved() {
  may_scan_again_ = true;
  earlier_paths_.clear();
  if (paths_.size() < 2 * scanned_ + 64) return;
  earlier_paths_.swap(paths_);
  Scan();
}

const std::string& Cgroups::PathOf(uint64_t id) {
  if (const auto earlier = earlier_paths_.find(id); earlier != earlier_paths_.end())
    return earlier->second;
  if (!paths_.contains(id) && std::exchange(may_scan_again_, false)) Scan();
  const auto [entry, is_unknown] = paths_.try_emplace(id, absl::StrCat("[cgroup ", id, "]"));
  met_unknown_ |= is_unknown;
  return entry->second;
}

bool Cgroups::met_one_outside_the_mount() const {
  constexpr uint64_t kRootId = 1;
  return met_unknown_ && IdOf(mount_).value_or(kRootId) != kRootId;
}

}  // namespace pmuagent

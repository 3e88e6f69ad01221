#include "agent/process/proc_fs.h"

#include <sys/sysmacros.h>

#include <cinttypes>
#include <cstdio>

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"

namespace pmuagent {

std::vector<MappedRange> ParseExecutableRanges(StringView maps) {
  std::vector<MappedRange> ranges;
  for (const StringView text : absl::StrSplit(maps, '\n')) {
    const std::string line(text);
    MappedRange range;
    unsigned major = 0;
    unsigned minor = 0;
    int path_start = 0;
    if (std::sscanf(line.c_str(),
                    "%" SCNx64 "-%" SCNx64 " %*c%*cx%*c %" SCNx64 " %x:%x %" SCNu64 " %n",
                    &range.start, &range.end, &range.offset, &major, &minor, &range.inode,
                    &path_start) == 6) {
      range.device = makedev(major, minor);
      range.path = line.substr(path_start);
      ranges.push_back(std::move(range));
    }
  }
  return ranges;
}

absl::StatusOr<ProcFs> ProcFs::OfThisNamespace() {
  ProcFs usual("/proc");
  // This field has one id for each namespace from that of the mount down to ours.
  if (usual.StatusField(getpid(), "NSpid").size() <= 1 &&
      ReadLink("/proc/self") == absl::StrCat(getpid())) {
    return usual;
  }
  absl::StatusOr<Fd> mount = MountPrivately("proc");
  if (!mount.ok() || !ReadLink("/proc/self")) {
    return Failure("/proc does not show this pid namespace; mount it again, as unshare's ",
                   "--mount-proc does");
  }
  ProcFs own(mount->Path());
  own.private_mount_ = std::make_shared<Fd>(*std::move(mount));
  return own;
}

std::optional<std::string> ProcFs::LiveFolder(uint32_t pid) const {
  const auto runs = [](const std::string& folder) {
    return ReadLink(folder + "/root") || errno != ENOENT;
  };
  if (runs(Folder(pid))) return Folder(pid);
  for (const std::string& tid : ListDirectory(Folder(pid) + "/task")) {
    std::string folder = absl::StrCat(root_, "/", tid);
    if (runs(folder)) return folder;
  }
  return std::nullopt;
}

std::vector<std::string> ProcFs::StatusField(uint32_t pid, StringView name) const {
  const std::string status = ReadFile(Folder(pid) + "/status").value_or("");
  for (StringView line : absl::StrSplit(status, '\n')) {
    if (absl::ConsumePrefix(&line, name) && absl::ConsumePrefix(&line, ":")) {
      return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    }
  }
  return {};
}

}  // namespace pmuagent

#include "agent/target/process/mapped_files.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/vfs.h>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

bool IsSameInode(const Fd& file, const struct stat& status, const MappedRange& range) {
  if (status.st_dev == range.device) return status.st_ino == range.inode;
  // These give stat() another device than the mapping has, and overlayfs may set high inode bits.
  struct statfs file_system {};
  return fstatfs(file.get(), &file_system) == 0 &&
         (file_system.f_type == OVERLAYFS_SUPER_MAGIC || file_system.f_type == BTRFS_SUPER_MAGIC) &&
         static_cast<uint32_t>(status.st_ino) == static_cast<uint32_t>(range.inode);
}

// A reused inode number and a rewrite in place both give the file a ctime after the mmap. So does
// unlinking it, which is harmless. So for a file that is still mapped, an mtime before the mmap is
// enough.
bool IsWhatWasMapped(const Fd& file, const MappedFile& mapped, bool still_mapped) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !IsSameInode(file, status, mapped.range)) return false;
  // A change in the future only shows that some clock is wrong.
  return IsBeforeMapping(status.st_ctim, mapped) ||
         ToNs(status.st_ctim) > ReadClockNs(CLOCK_REALTIME) ||
         (still_mapped && IsBeforeMapping(status.st_mtim, mapped));
}

Fd OpenMapped(const std::string& folder, const MappedRange& range) {
  return OpenRegularFile(absl::StrFormat("%s/map_files/%x-%x", folder, range.start, range.end));
}

Fd RootOf(const std::string& folder) {
  return Fd(open((folder + "/root").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

OpenedFile Opened(std::string path, Fd file, Fd root) {
  OpenedFile opened{.path = std::move(path), .status = StatusOf(file)};
  opened.file = ShareTargetFd(std::move(file));
  struct statx status {};
  if (statx(root.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID,
            &status) == 0) {
    opened.root = std::make_shared<Fd>(std::move(root));
    opened.root_id = {status.stx_mnt_id, status.stx_ino};
  }
  return opened;
}

std::vector<MappedRange> MappingsIn(const std::optional<std::string>& folder) {
  return ParseMappedRanges(folder ? ReadFile(*folder + "/maps").value_or("") : "");
}

}  // namespace

bool IsBeforeMapping(const timespec& time, const MappedFile& mapped) {
  if (mapped.mapped_ns == 0) return true;
  const uint64_t now = ReadClockNs(CLOCK_REALTIME);
  return ToNs(time) <= now - (MonotonicNs() - mapped.mapped_ns) + kNsPerMs;
}

// Shared anonymous memory is backed by a file in name only.
bool IsAnonymous(StringView path) {
  return !absl::StartsWith(path, "/") || absl::StartsWith(path, "//anon") ||
         absl::StartsWith(path, "/dev/zero") || absl::StartsWith(path, "/anon_hugepage") ||
         absl::StartsWith(path, "/SYSV");
}

Fd OpenOwnVdso() {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return {};
  return MemoryFile({reinterpret_cast<const char*>(header),
                     header->e_shoff + size_t{header->e_shnum} * header->e_shentsize});
}

std::string PathOf(const MappedRange& range) {
  return std::string(absl::StripSuffix(range.path, " (deleted)"));
}

OpenedFile OpenMappedFile(const ProcFs& proc, const std::vector<uint32_t>& lineage, bool is_current,
                          const MappedFile& mapped) {
  const std::string path = PathOf(mapped.range);
  const std::optional<std::string> folder = proc.LiveFolder(lineage.front());
  if (folder) {
    Fd file = OpenMapped(*folder, mapped.range);
    if (IsWhatWasMapped(file, mapped, true)) return Opened(path, std::move(file), RootOf(*folder));
  }
  for (size_t index = 0; index <= lineage.size(); ++index) {
    const std::optional<std::string> relative =
        index < lineage.size() ? proc.LiveFolder(lineage[index]) : "/proc/self";
    if (!relative) continue;
    Fd root = RootOf(*relative);
    Fd file = OpenRegularFileInRoot(root, path);
    if (IsWhatWasMapped(file, mapped, false)) return Opened(path, std::move(file), std::move(root));
  }
  if (!folder || !is_current) return {path};
  // The range may have been split or merged since its record.
  for (const MappedRange& range : MappingsIn(folder)) {
    if (!range.is_code || range.inode != mapped.range.inode) continue;
    Fd file = OpenMapped(*folder, range);
    if (IsWhatWasMapped(file, mapped, true)) return Opened(path, std::move(file), RootOf(*folder));
  }
  return {path};
}

OpenedFile OpenOwnFile(const std::string& path) {
  Fd file = OpenRegularFile(path);
  std::string real_path = ReadLink(file.Path()).value_or(path);
  return Opened(std::move(real_path), std::move(file), RootOf("/proc/self"));
}

// It waits for the process's mmap lock, which a fault on a stalled file may hold.
std::vector<MappedRange> ReadMappings(TargetReader& reader, const ProcFs& proc, uint32_t pid) {
  if (!proc.LiveFolder(pid)) return {};
  return reader
      .Open({Blocker::kProcess, pid}, [proc, pid] { return MappingsIn(proc.LiveFolder(pid)); })
      .value_or(std::vector<MappedRange>{});
}

}  // namespace pmuagent

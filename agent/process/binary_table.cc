#include "agent/process/binary_table.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/vfs.h>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "pmuagent/frames.h"

namespace pmuagent {
namespace {

// Each holds a descriptor; later ones are only named.
constexpr size_t kMaxOpenBinaries = 8000;
constexpr int kMaxAncestors = 8;

// Every 64-bit process has the same vDSO as we do.
std::unique_ptr<ElfFile> OwnVdso() {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return nullptr;
  const size_t bytes = header->e_shoff + size_t{header->e_shnum} * header->e_shentsize;
  return ElfFile::Open(MemoryFile({reinterpret_cast<const char*>(header), bytes}));
}

// Shared anonymous memory is backed by a file in name only.
bool IsAnonymous(StringView path) {
  return !absl::StartsWith(path, "/") || absl::StartsWith(path, "//anon") ||
         absl::StartsWith(path, "/dev/zero") || absl::StartsWith(path, "/anon_hugepage") ||
         absl::StartsWith(path, "/SYSV");
}

bool IsSameInode(const Fd& file, const struct stat& status, const MappedRange& range) {
  if (status.st_dev == range.device) return status.st_ino == range.inode;
  // These give stat() another device than the mapping has, and overlayfs may set high inode bits.
  struct statfs file_system {};
  return fstatfs(file.get(), &file_system) == 0 &&
         (file_system.f_type == OVERLAYFS_SUPER_MAGIC || file_system.f_type == BTRFS_SUPER_MAGIC) &&
         static_cast<uint32_t>(status.st_ino) == static_cast<uint32_t>(range.inode);
}

// An inode number is soon used again, and a file can be rewritten in place. Either gives it a
// change time after the mmap. So does unlinking it, which is why a mapped file may show its mtime.
bool IsWhatWasMapped(const Fd& file, const MappedFile& mapped, bool still_mapped) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !IsSameInode(file, status, mapped.range)) return false;
  if (mapped.mapped_ns == 0) return true;
  const uint64_t now = ReadClockNs(CLOCK_REALTIME);
  const uint64_t mapped_at = now - (MonotonicNs() - mapped.mapped_ns) + kNsPerMs;
  const uint64_t changed = ToNs(status.st_ctim);
  // A change in the future only shows that some clock is wrong.
  return changed <= mapped_at || changed > now ||
         (still_mapped && ToNs(status.st_mtim) <= mapped_at);
}

Fd OpenMapped(const std::string& folder, const MappedRange& range) {
  return OpenRegularFile(absl::StrFormat("%s/map_files/%x-%x", folder, range.start, range.end));
}

}  // namespace

BinaryTable::BinaryTable(const ProcFs& proc, ProcessTable& processes,
                         std::function<void(const Binary&)> on_open)
    : proc_(proc), processes_(processes), on_open_(std::move(on_open)), next_id_(PA_FILE_VDSO) {
  Add("[vdso]", OwnVdso(), nullptr);
}

const Binary* BinaryTable::Find(uint32_t id) const {
  const auto binary = binaries_.find(id);
  return binary == binaries_.end() ? nullptr : &binary->second;
}

bool BinaryTable::is_full() const { return opened_.size() >= kMaxOpenBinaries; }

std::vector<uint32_t> BinaryTable::Ids() const {
  std::vector<uint32_t> ids;
  for (auto binary = binaries_.upper_bound(PA_FILE_VDSO); binary != binaries_.end(); ++binary)
    ids.push_back(binary->first);
  return ids;
}

void BinaryTable::Drop(const std::vector<uint32_t>& ids) {
  const auto is_dropped = [&](const auto& entry) {
    return std::binary_search(ids.begin(), ids.end(), entry.second->id());
  };
  std::erase_if(opened_, is_dropped);
  std::erase_if(named_only_, is_dropped);
  for (const uint32_t id : ids) binaries_.erase(id);
}

const Binary& BinaryTable::Add(const std::string& path, std::unique_ptr<ElfFile> elf,
                               std::shared_ptr<Fd> root) {
  const uint32_t id = next_id_++;
  return binaries_.emplace(id, Binary(id, path, std::move(elf), std::move(root))).first->second;
}

const Binary* BinaryTable::Resolve(const Process& process, MappedFile& mapped) {
  if (const Binary* known = Find(mapped.binary)) return known;
  if (mapped.range.path == "[vdso]" && mapped.range.start >> 32 != 0) return Find(PA_FILE_VDSO);
  if (IsAnonymous(mapped.range.path)) return nullptr;
  const std::string path(absl::StripSuffix(mapped.range.path, " (deleted)"));
  const Binary* binary = Open(process, mapped, path);
  if (binary != nullptr && binary->elf() == nullptr && absl::StartsWith(path, "/memfd:")) {
    return nullptr;  // A JIT that maps its code twice.
  }
  // A relative that shares the mapping may yet lead to the file that this process could not.
  if (binary == nullptr) return NameOnly(path);
  mapped.binary = binary->id();
  return binary;
}

const Binary* BinaryTable::Open(const Process& process, const MappedFile& mapped,
                                const std::string& path) {
  const std::optional<std::string> folder = proc_.LiveFolder(process.pid);
  if (folder) {
    Fd file = OpenMapped(*folder, mapped.range);
    if (IsWhatWasMapped(file, mapped, true)) return Adopt(std::move(file), path, RootOf(*folder));
  }
  for (std::shared_ptr<Fd>& root : LikelyRoots(process)) {
    Fd file = OpenRegularFileInRoot(*root, path);
    if (IsWhatWasMapped(file, mapped, false)) return Adopt(std::move(file), path, std::move(root));
  }
  // The range may have been split or merged since its record.
  for (const MappedRange& range : processes_.ReadMappings(process)) {
    if (!folder || range.inode != mapped.range.inode) continue;
    Fd file = OpenMapped(*folder, range);
    if (IsWhatWasMapped(file, mapped, true)) return Adopt(std::move(file), path, RootOf(*folder));
  }
  return nullptr;
}

// A process that has ended usually had the root of its parent.
std::vector<std::shared_ptr<Fd>> BinaryTable::LikelyRoots(const Process& process) {
  std::vector<std::shared_ptr<Fd>> roots;
  const auto add = [&](const std::optional<std::string>& folder) {
    std::shared_ptr<Fd> root = folder ? RootOf(*folder) : nullptr;
    if (root && std::find(roots.begin(), roots.end(), root) == roots.end()) roots.push_back(root);
  };
  const Process* relative = &process;
  for (int generation = 0; generation < kMaxAncestors; ++generation) {
    add(proc_.LiveFolder(relative->pid));
    if (relative->parent == 0) break;
    relative = &processes_.Find(relative->parent, relative->began_ns);
  }
  add("/proc/self");
  return roots;
}

std::shared_ptr<Fd> BinaryTable::RootOf(const std::string& folder) {
  Fd root(open((folder + "/root").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct statx status {};
  if (statx(root.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID,
            &status) != 0) {
    return nullptr;
  }
  std::erase_if(roots_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Fd>& known = roots_[{status.stx_mnt_id, status.stx_ino}];
  std::shared_ptr<Fd> shared = known.lock();
  if (!shared) known = shared = std::make_shared<Fd>(std::move(root));
  return shared;
}

const Binary* BinaryTable::OpenOwn(const std::string& path) {
  Fd file = OpenRegularFile(path);
  const std::optional<std::string> real_path = ReadLink(file.Path());
  return real_path ? Adopt(std::move(file), *real_path, RootOf("/proc/self")) : nullptr;
}

const Binary* BinaryTable::Adopt(Fd file, const std::string& path, std::shared_ptr<Fd> root) {
  const struct stat status = StatusOf(file);
  const Version version{status.st_dev, status.st_ino, status.st_size, ToNs(status.st_mtim)};
  if (const auto known = opened_.find(version); known != opened_.end()) return known->second;
  std::unique_ptr<ElfFile> elf = is_full() ? nullptr : ElfFile::Open(std::move(file));
  if (!elf) return NameOnly(path);
  const Binary& binary = Add(path, std::move(elf), std::move(root));
  opened_[version] = &binary;
  on_open_(binary);
  return &binary;
}

const Binary* BinaryTable::NameOnly(const std::string& path) {
  constexpr size_t kMaxNames = 100'000;
  const std::string name = named_only_.size() < kMaxNames ? path : "unknown";
  const Binary*& binary = named_only_[name];
  if (binary == nullptr) binary = &Add(name, nullptr, nullptr);
  return binary;
}

}  // namespace pmuagent

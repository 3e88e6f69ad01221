#include "agent/process/file_table.h"

#include <sys/auxv.h>

#include <absl/strings/match.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "pmuagent/frames.h"

namespace pmuagent {
namespace {

// Each holds a descriptor; later ones have only their paths.
constexpr size_t kMaxOpenFiles = 8000;

// Every 64-bit process has the same vDSO as we do.
TargetFile OwnVdso() {
  TargetFile vdso{.id = PA_FILE_VDSO, .path = "[vdso]"};
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return vdso;
  const size_t bytes = header->e_shoff + size_t{header->e_shnum} * header->e_shentsize;
  vdso.file = std::make_shared<Fd>(MemoryFile({reinterpret_cast<const char*>(header), bytes}));
  vdso.version.status = StatusOf(*vdso.file);
  return vdso;
}

// Shared anonymous memory is backed by a file in name only.
bool IsAnonymous(StringView path) {
  return !absl::StartsWith(path, "/") || absl::StartsWith(path, "//anon") ||
         absl::StartsWith(path, "/dev/zero") || absl::StartsWith(path, "/anon_hugepage") ||
         absl::StartsWith(path, "/SYSV");
}

}  // namespace

FileTable::FileTable(const ProcFs& proc, ProcessTable& processes, TargetReader& reader,
                     Inspector inspect)
    : proc_(proc),
      processes_(processes),
      reader_(reader),
      inspect_(std::move(inspect)),
      next_id_(PA_FILE_VDSO) {
  TargetFile vdso = OwnVdso();
  if (vdso.file && !inspect_(vdso).ok()) vdso.file = nullptr;
  Add(std::move(vdso));
}

std::shared_ptr<const TargetFile> FileTable::Share(uint32_t id) const {
  const auto file = files_.find(id);
  return file == files_.end() ? nullptr : file->second;
}

bool FileTable::is_full() const { return opened_.size() >= kMaxOpenFiles; }

std::vector<uint32_t> FileTable::Ids() const {
  std::vector<uint32_t> ids;
  for (auto file = files_.upper_bound(PA_FILE_VDSO); file != files_.end(); ++file)
    ids.push_back(file->first);
  return ids;
}

void FileTable::Drop(const std::vector<uint32_t>& ids) {
  const auto is_dropped = [&](const auto& entry) {
    return std::binary_search(ids.begin(), ids.end(), entry.second->id);
  };
  std::erase_if(opened_, is_dropped);
  std::erase_if(paths_only_, is_dropped);
  for (const uint32_t id : ids) files_.erase(id);
}

const TargetFile* FileTable::Add(TargetFile file) {
  file.id = next_id_++;
  auto shared = std::make_shared<const TargetFile>(std::move(file));
  return files_.emplace(shared->id, shared).first->second.get();
}

std::vector<uint32_t> FileTable::LineageOf(const Process& process) {
  constexpr size_t kMostGenerations = 8;
  std::vector<uint32_t> pids = {process.pid};
  for (const Process* relative = &process;
       relative->parent != 0 && pids.size() < kMostGenerations;) {
    relative = &processes_.Find(relative->parent, relative->began_ns);
    pids.push_back(relative->pid);
  }
  return pids;
}

FileTable::Found FileTable::Resolve(const Process& process, MappedFile& mapped) {
  if (const TargetFile* known = Find(mapped.file_id)) return {known};
  if (mapped.range.path == "[vdso]" && mapped.range.start >> 32 != 0) return {Find(PA_FILE_VDSO)};
  if (IsAnonymous(mapped.range.path)) return {};
  std::optional<OpenedFile> opened =
      reader_.Open({Blocker::kMappedFileLookup, mapped.range.device},
                   [proc = proc_, lineage = LineageOf(process), is_current = !process.superseded,
                    mapped] { return OpenMappedFile(proc, lineage, is_current, mapped); });
  // This is not remembered: a relative that shares the mapping may yet lead to the file.
  if (!opened || !opened->file) return {PathOnly(PathOf(mapped.range)), !opened};
  const Found found = Adopt(*std::move(opened));
  if (found.is_stalled) return found;
  // A JIT may map its code twice, through such a file.
  if (!found.file->file && absl::StartsWith(found.file->path, "/memfd:")) return {};
  mapped.file_id = found.file->id;
  return found;
}

const TargetFile* FileTable::OpenOwn(const std::string& path) {
  OpenedFile opened = OpenOwnFile(path);
  return opened.file ? Adopt(std::move(opened)).file : nullptr;
}

FileTable::Found FileTable::Adopt(OpenedFile opened) {
  const struct stat& status = opened.status;
  const Version version{status.st_dev, status.st_ino, status.st_size, ToNs(status.st_mtim)};
  if (const auto known = opened_.find(version); known != opened_.end()) return {known->second};
  if (is_full()) return {PathOnly(opened.path)};
  // Many files share one descriptor of their root.
  std::erase_if(roots_, [](const auto& entry) { return entry.second.expired(); });
  SharedFd root = roots_[opened.root_id].lock();
  if (!root) roots_[opened.root_id] = root = opened.root;
  TargetFile file{next_id_, opened.path, std::move(opened.file), std::move(root), {status}};
  const absl::Status inspected = inspect_(file);
  if (!inspected.ok()) return {PathOnly(opened.path), absl::IsUnavailable(inspected)};
  return {opened_[version] = Add(std::move(file))};
}

const TargetFile* FileTable::PathOnly(const std::string& path) {
  constexpr size_t kMaxPaths = 100'000;
  const std::string name = paths_only_.size() < kMaxPaths ? path : "unknown";
  const TargetFile*& file = paths_only_[name];
  if (file == nullptr) file = Add({.path = name});
  return file;
}

}  // namespace pmuagent

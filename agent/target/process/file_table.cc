#include "agent/target/process/file_table.h"

#include <absl/strings/match.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "pmuagent/frames.h"

namespace pmuagent {
namespace {

// Each holds a descriptor; later ones have only their paths.
constexpr size_t kMaxOpenFilesOfAProcess = PA_MAX_FILES_WITH_RULES / 4;

// Runs in the sandbox.
bool IsOverwritten(ParserContext& context, const FileJob<bool>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  return binary.elf() == nullptr || binary.WasOverwritten();
}

TargetFile OwnVdso() {
  TargetFile vdso{.id = PA_FILE_VDSO, .path = "[vdso]", .file = ShareTargetFd(OpenOwnVdso())};
  if (vdso.file) vdso.version.status = StatusOf(*vdso.file);
  return vdso;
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

const TargetFile* FileTable::Find(uint32_t id) const {
  const auto file = files_.find(id);
  return file == files_.end() ? nullptr : file->second.get();
}

bool FileTable::ForgetIfOverwritten(const TargetFile& file) {
  if (!ParseFile(reader_, file, IsOverwritten, false).value_or(true)) return false;
  std::erase_if(opened_, [&](const auto& entry) { return entry.second.file == &file; });
  return true;
}

std::vector<uint32_t> FileTable::Ids() const {
  std::vector<uint32_t> ids;
  for (auto file = files_.upper_bound(PA_FILE_VDSO); file != files_.end(); ++file)
    ids.push_back(file->first);
  return ids;
}

void FileTable::Drop(const std::vector<uint32_t>& ids) {
  const auto is_dropped = [&](const TargetFile* file) {
    return std::binary_search(ids.begin(), ids.end(), file->id);
  };
  std::erase_if(opened_, [&](const auto& entry) { return is_dropped(entry.second.file); });
  std::erase_if(paths_only_, [&](const auto& entry) { return is_dropped(entry.second); });
  for (const uint32_t id : ids) {
    files_.erase(id);
    const auto opener = openers_.extract(id);
    if (opener && --shares_[opener.mapped()] == 0) shares_.erase(opener.mapped());
  }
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
  const TargetFile* held = opened && !opened->file ? FindHeld(mapped) : nullptr;
  // This is not remembered: a relative that shares the mapping may yet lead to the file.
  if (!opened || (!opened->file && held == nullptr))
    return {PathOnly(PathOf(mapped.range), AreDescriptorsShort()), !opened};
  const Found found = held != nullptr ? Found{held} : Adopt(*std::move(opened), process.pid);
  if (found.is_stalled || found.file->found_no_room) return found;
  // A JIT may map its code twice, through such a file.
  if (!found.file->file && absl::StartsWith(found.file->path, "/memfd:")) return {};
  mapped.file_id = found.file->id;
  return found;
}

// A file that was linked or deleted since the mmap cannot be told from a new one by its path. One
// that we hold keeps its inode number, so it was mapped if its content is the same as before then.
const TargetFile* FileTable::FindHeld(const MappedFile& mapped) {
  const MappedRange& range = mapped.range;
  const auto last = opened_.upper_bound({range.device, range.inode, INT64_MAX, UINT64_MAX});
  const TargetFile* newest = nullptr;
  for (auto held = opened_.lower_bound({range.device, range.inode, 0, 0}); held != last; ++held) {
    if (newest == nullptr || held->second.file->id > newest->id) newest = held->second.file;
  }
  const bool was_mapped = newest != nullptr &&
                          IsBeforeMapping(newest->version.status.st_ctim, mapped) &&
                          !ForgetIfOverwritten(*newest);
  return was_mapped ? newest : nullptr;
}

const TargetFile* FileTable::OpenOwn(const std::string& path) {
  OpenedFile opened = OpenOwnFile(path);
  return opened.file ? Adopt(std::move(opened), 0).file : nullptr;
}

FileTable::Found FileTable::Adopt(OpenedFile opened, uint32_t pid) {
  const struct stat& status = opened.status;
  const Version version{status.st_dev, status.st_ino, status.st_size, ToNs(status.st_mtim)};
  const uint64_t changed_ns = ToNs(status.st_ctim);
  if (const auto known = opened_.find(version); known != opened_.end()) {
    const TargetFile* file = known->second.file;
    if (std::exchange(known->second.checked_ns, changed_ns) == changed_ns ||
        !ForgetIfOverwritten(*file))
      return {file};
  }
  const auto share = shares_.find(pid);
  if (openers_.size() >= PA_MAX_FILES_WITH_RULES || AreDescriptorsShort() ||
      (share != shares_.end() && share->second >= kMaxOpenFilesOfAProcess))
    return {PathOnly(opened.path, true)};
  // Many files share one descriptor of their root.
  std::erase_if(roots_, [](const auto& entry) { return entry.second.expired(); });
  SharedFd root = roots_[opened.root_id].lock();
  if (!root) roots_[opened.root_id] = root = opened.root;
  TargetFile file{next_id_, opened.path, std::move(opened.file), std::move(root), {status}};
  const absl::Status inspected = inspect_(file);
  if (!inspected.ok()) return {PathOnly(opened.path), absl::IsUnavailable(inspected)};
  const TargetFile* added = Add(std::move(file));
  opened_[version] = {added, changed_ns};
  openers_[added->id] = pid;
  ++shares_[pid];
  return {added};
}

const TargetFile* FileTable::PathOnly(const std::string& path, bool found_no_room) {
  constexpr size_t kMaxPaths = 100'000;
  const std::string name = paths_only_.size() < kMaxPaths ? path : "unknown";
  const TargetFile*& file = paths_only_[{name, found_no_room}];
  if (file == nullptr) file = Add({.path = name, .found_no_room = found_no_room});
  return file;
}

}  // namespace pmuagent

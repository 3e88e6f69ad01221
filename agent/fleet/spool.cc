#include "agent/fleet/spool.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include <filesystem>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/base/log.h"
#include "agent/formats/codecs/pack_reader.h"
#include "agent/formats/codecs/pack_writer.h"
#include "agent/formats/codecs/window_name.h"

namespace pmuagent {
namespace {

constexpr char kUnsentPrefix[] = ".unsent-";
constexpr char kTemporary[] = ".open-window";
constexpr char kOverSize[] = "to keep within --spool-size";

std::string MarkerOf(const std::string& name) {
  return absl::StrCat(kUnsentPrefix, absl::StripSuffix(name, kWindowEnding));
}

absl::Status RefuseFolder(const SpoolSettings& settings, int error) {
  return Failure("cannot use the spool ", settings.folder, ": ", std::strerror(error),
                 "; give --spool a folder that this user can write",
                 error == EROFS ? ", and under systemd name it in ReadWritePaths=" : "");
}

absl::StatusOr<Fd> LockFolder(const SpoolSettings& settings) {
  const auto refusal = [&] { return RefuseFolder(settings, errno); };
  const std::filesystem::path path(absl::StrCat(absl::StripSuffix(settings.folder, "/")));
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  if (mkdir(settings.folder.c_str(), 0700) != 0 && errno != EEXIST) return refusal();
  Fd folder(open(settings.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid() || faccessat(folder.get(), ".", W_OK, AT_EACCESS) != 0) return refusal();
  if (flock(folder.get(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? Failure("another daemon has the spool ", settings.folder,
                                          "; stop it, or give --spool another folder")
                                : refusal();
  }
  return folder;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Spool>> Spool::Open(const SpoolSettings& settings) {
  ASSIGN_OR_RETURN(Fd folder, LockFolder(settings));
  std::unique_ptr<Spool> spool(new Spool(settings, std::move(folder)));
  spool->Survey();
  spool->ShrinkTo(settings.most_bytes, kOverSize);
  spool->ShowUsage();
  return spool;
}

absl::Status Spool::Check(const SpoolSettings& settings) {
  std::error_code ignored;
  std::filesystem::path path = std::filesystem::absolute(settings.folder, ignored);
  while (!std::filesystem::exists(path, ignored) && path.has_relative_path())
    path = path.parent_path();
  std::string trial = path / ".pmuagent-XXXXXX";
  if (mkdtemp(trial.data()) == nullptr) return RefuseFolder(settings, errno);
  rmdir(trial.c_str());
  return absl::OkStatus();
}

void Spool::SetLimits(const SpoolSettings& settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
}

absl::Status Spool::ReplaceIfRemoved() {
  const struct stat held = StatusOf(folder_);
  struct stat named {};
  if (stat(settings_.folder.c_str(), &named) == 0
          ? named.st_ino == held.st_ino && named.st_dev == held.st_dev
          : errno != ENOENT && errno != ENOTDIR)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(folder_, LockFolder(settings_));
  LogWarning("the spool " + settings_.folder + " has been removed or moved; beginning a new one");
  files_.clear();
  usage_.bytes = 0;
  usage_.removed_unsent += std::exchange(usage_.unsent, 0);
  Survey();
  return absl::OkStatus();
}

void Spool::Remove(const std::string& name) const { unlinkat(folder_.get(), name.c_str(), 0); }

void Spool::Survey() {
  Remove(kTemporary);
  const std::vector<std::string> names = ListDirectory(folder_.Path());
  for (const std::string& name : names) {
    struct stat status {};
    if (!StartOfWindowFile(name) ||
        fstatat(folder_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode))
      continue;
    files_[name] = {static_cast<uint64_t>(status.st_size), ToNs(status.st_mtim)};
    usage_.bytes += status.st_size;
  }
  for (const std::string& name : names) {
    if (!name.ends_with(kPackEnding) || !files_.contains(name)) continue;
    files_[name].may_be_packed = false;
    const std::string header =
        ReadAt(OpenRegularFileInRoot(folder_, name, O_NOFOLLOW), 0, kPackHeaderBytes);
    // A crash may have come between writing the pack and removing its windows.
    if (const absl::StatusOr<PackReader> pack = PackReader::Open(header); pack.ok())
      RemovePackedWindows(name, pack->starts());
  }
  for (StringView name : names) {
    if (!absl::ConsumePrefix(&name, kUnsentPrefix)) continue;
    const auto window = files_.find(absl::StrCat(name, kWindowEnding));
    if (window == files_.end()) {
      Remove(absl::StrCat(kUnsentPrefix, name));
    } else {
      window->second.unsent = true;
      window->second.notes =
          ReadUpTo(OpenRegularFileInRoot(folder_, MarkerOf(window->first), O_NOFOLLOW), 1 << 20)
              .value_or("");
      ++usage_.unsent;
    }
  }
}

void Spool::RemovePackedWindows(const std::string& pack_name, const std::vector<uint64_t>& starts) {
  files_[pack_name].windows = starts.size();
  for (const uint64_t start_ns : starts) {
    const auto window = files_.extract(WindowFileName(start_ns));
    if (!window) continue;
    Remove(window.key());
    usage_.bytes -= window.mapped().bytes;
  }
}

// A wall clock that jumps ahead must not make every window old.
uint64_t Spool::NowNs() const {
  return std::min(ReadClockNs(CLOCK_REALTIME), boot_time_ns_ + ReadClockNs(CLOCK_BOOTTIME));
}

void Spool::ShrinkTo(uint64_t bytes, StringView reason) {
  struct Removal {
    uint64_t windows = 0;
    uint64_t unsent = 0;
    std::string last;
  };
  const uint64_t now = NowNs();
  std::map<StringView, Removal> removals;
  for (auto oldest = files_.begin(); oldest != files_.end(); oldest = files_.erase(oldest)) {
    const auto& [name, file] = *oldest;
    const bool is_old = file.written_ns + settings_.most_age_ns < now;
    if (usage_.bytes <= bytes && !is_old) break;
    Remove(name);
    usage_.bytes -= file.bytes;
    usage_.removed += file.windows;
    Removal& removal = removals[is_old ? "" : reason];
    removal = {removal.windows + file.windows, removal.unsent + (file.unsent ? 1 : 0), name};
    if (!file.unsent) continue;
    Remove(MarkerOf(name));
    --usage_.unsent;
    ++usage_.removed_unsent;
  }
  for (const auto& [cause, removal] : removals) {
    if (cause.empty() && removal.unsent == 0 && removal.windows <= pack::kMostWindows) continue;
    const std::string text = absl::StrCat(
        "removed ", removal.windows, removal.windows == 1 ? " window" : " windows", ", up to ",
        removal.last, ", ", cause.empty() ? "for being older than --spool-age" : cause);
    if (removal.unsent == 0) {
      LogInfo(text);
    } else {
      LogWarning(absl::StrCat(text, "; ", removal.unsent, " of them had not been pushed"));
    }
  }
}

bool Spool::FillsItsDisk(uint64_t needed_bytes) const {
  struct statvfs disk {};
  if (fstatvfs(folder_.get(), &disk) != 0 || disk.f_frsize == 0 ||
      disk.f_bavail * disk.f_frsize > needed_bytes)
    return false;
  uint64_t blocks = 0;
  for (const auto& [name, file] : files_)
    blocks += (file.bytes + disk.f_frsize - 1) / disk.f_frsize;
  return blocks > (disk.f_blocks - disk.f_bfree) / 20 * 19;
}

int Spool::Write(const std::string& name, StringView content, bool is_to_be_sent,
                 uint64_t written_ns) const {
  const auto create = [&](const std::string& file) {
    return Fd(openat(folder_.get(), file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  };
  const Fd file = create(kTemporary);
  const timespec written = absl::ToTimespec(absl::Nanoseconds(written_ns));
  const std::array times = {written, written};
  // The marker comes before the window, so that no crash leaves a window that seems to be sent.
  if (!file.valid() || !WriteAll(file.get(), content) ||
      (written_ns != 0 && futimens(file.get(), times.data()) != 0) || fdatasync(file.get()) != 0 ||
      (is_to_be_sent && !create(MarkerOf(name)).valid()) ||
      renameat(folder_.get(), kTemporary, folder_.get(), name.c_str()) != 0) {
    const int error = errno;
    Remove(kTemporary);
    Remove(MarkerOf(name));
    return error;
  }
  return 0;
}

absl::Status Spool::Store(const Waiting& window) {
  const std::string& content = window.content;
  const auto less_this_window = [&](uint64_t bytes) {
    return bytes - std::min<uint64_t>(bytes, content.size());
  };
  ShrinkTo(less_this_window(settings_.most_bytes), kOverSize);
  if (const int error = Write(window.name, content, window.is_to_be_sent)) {
    // A disk that is smaller than --spool-size is the spool's own limit. If another program has
    // filled it, that would only take the room which came free.
    if (error == ENOSPC && FillsItsDisk(content.size()))
      ShrinkTo(less_this_window(usage_.bytes), "because the spool fills its whole disk");
    ++usage_.failed_writes;
    if (Write(window.name, content, window.is_to_be_sent) != 0)
      return SystemFailure("write a window to " + settings_.folder, error);
  }
  files_[window.name] = {content.size(), NowNs(), 1, window.is_to_be_sent};
  usage_.bytes += content.size();
  usage_.unsent += window.is_to_be_sent ? 1 : 0;
  return absl::OkStatus();
}

absl::Status Spool::StoreWaiting() {
  if (absl::Status replaced = ReplaceIfRemoved(); !replaced.ok()) {
    ++usage_.failed_writes;
    return replaced;
  }
  for (; !waiting_.empty(); waiting_.pop_front()) {
    RETURN_IF_ERROR(Store(waiting_.front()));
    waiting_bytes_ -= waiting_.front().content.size();
  }
  return absl::OkStatus();
}

absl::Status Spool::Add(uint64_t start_ns, std::string content, bool is_to_be_sent) {
  constexpr size_t kMostWaitingBytes = 16 << 20;
  const std::lock_guard lock(mutex_);
  const absl::Cleanup show = [this] { ShowUsage(); };
  waiting_bytes_ += content.size();
  waiting_.push_back({WindowFileName(start_ns), std::move(content), is_to_be_sent});
  absl::Status status = StoreWaiting();
  if (status.ok() && !has_taken_in_rescued_) has_taken_in_rescued_ = TakeInRescued();
  for (; waiting_bytes_ > kMostWaitingBytes; waiting_.pop_front()) {
    waiting_bytes_ -= waiting_.front().content.size();
    ++usage_.lost;
    LogWarning(absl::StrCat("window ", waiting_.front().name,
                            " is lost, because 16 MiB of them wait for the spool's disk"));
  }
  return status;
}

std::vector<std::string> Spool::WindowsToPack() const {
  // This bounds the time and the memory that a pack takes to make.
  constexpr uint64_t kMostBytes = 8 << 20;
  const std::lock_guard lock(mutex_);
  const uint64_t now = NowNs();
  std::vector<std::string> names;
  uint64_t bytes = 0;
  for (const auto& [name, file] : files_) {
    if (!file.may_be_packed || file.unsent || file.bytes > kMostBytes ||
        now - std::min(now, file.written_ns) < settings_.pack_after_ns)
      continue;
    if ((bytes += file.bytes) > kMostBytes) return names;
    names.push_back(name);
    if (names.size() == pack::kMostWindows) return names;
  }
  return {};
}

absl::Status Spool::StorePack(const std::string& content, const std::vector<uint64_t>& starts) {
  const std::lock_guard lock(mutex_);
  const absl::Cleanup show = [this] { ShowUsage(); };
  const std::string name = WindowFileName(starts.front(), kPackEnding);
  // A pack is as old as its newest window.
  File file{.bytes = content.size(), .may_be_packed = false};
  for (const uint64_t start_ns : starts)
    file.written_ns = std::max(file.written_ns, files_.at(WindowFileName(start_ns)).written_ns);
  if (const int error = Write(name, content, false, file.written_ns))
    return SystemFailure("pack windows in " + settings_.folder, error);
  // The pack's name must be on the disk before the windows leave it.
  fsync(folder_.get());
  files_[name] = file;
  usage_.bytes += file.bytes;
  RemovePackedWindows(name, starts);
  return absl::OkStatus();
}

absl::Status Spool::Pack() {
  PackWriter pack;
  std::vector<uint64_t> starts;
  for (const std::string& name : WindowsToPack()) {
    const absl::StatusOr<std::string> pprof = Gunzip(Read(name).value_or(""), kMaxFileBytes);
    starts.push_back(StartOfWindowFile(name).value_or(0));
    if (pprof.ok() && pack.Add(starts.back(), *pprof)) continue;
    const std::lock_guard lock(mutex_);
    files_.at(name).may_be_packed = false;
    return absl::OkStatus();
  }
  return starts.empty() ? absl::OkStatus() : StorePack(pack.Finish(), starts);
}

// Several daemons may share $TMPDIR, so the name tells which spool the windows belong to.
std::string Spool::RescuePrefix() const {
  std::error_code ignored;
  const std::string spool =
      std::filesystem::absolute(settings_.folder, ignored).lexically_normal() / "";
  return std::filesystem::temp_directory_path(ignored) /
         absl::StrCat("pmuagent-spool-", absl::Hex(std::hash<std::string>()(spool)), "-");
}

absl::Status Spool::RescueWaiting() {
  const std::lock_guard lock(mutex_);
  const absl::Status status = waiting_.empty() ? absl::OkStatus() : StoreWaiting();
  if (status.ok()) return absl::OkStatus();
  std::string folder = RescuePrefix() + "XXXXXX";
  bool is_saved = mkdtemp(folder.data()) != nullptr;
  if (is_saved) folder_ = Fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const Waiting& window : waiting_)
    is_saved = is_saved && Write(window.name, window.content, window.is_to_be_sent) == 0;
  return Failure(status.message(), "; the last ", waiting_.size(), " windows are ",
                 is_saved ? "in " + folder + " until the next run" : "lost");
}

// Returns whether none is left. Anybody can make a folder of such a name, so its owner is checked.
bool Spool::TakeInRescued() {
  const std::filesystem::path prefix = RescuePrefix();
  for (const std::string& entry : ListDirectory(prefix.parent_path())) {
    if (!entry.starts_with(prefix.filename().string())) continue;
    const std::filesystem::path path = prefix.parent_path() / entry;
    const Fd rescued(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!rescued.valid() || StatusOf(rescued).st_uid != geteuid()) continue;
    for (const std::string& name : ListDirectory(rescued.Path())) {
      if (!name.ends_with(kWindowEnding) || !StartOfWindowFile(name)) continue;
      const std::optional<std::string> content =
          ReadUpTo(OpenRegularFileInRoot(rescued, name, O_NOFOLLOW), kMaxFileBytes);
      const bool is_unsent = faccessat(rescued.get(), MarkerOf(name).c_str(), F_OK, 0) == 0;
      if (!content || (!files_.contains(name) && !Store({name, *content, is_unsent}).ok()))
        return false;
      unlinkat(rescued.get(), name.c_str(), 0);
      unlinkat(rescued.get(), MarkerOf(name).c_str(), 0);
    }
    if (rmdir(path.c_str()) == 0) LogInfo("took in the windows that were in " + path.string());
  }
  return true;
}

std::vector<std::string> Spool::Unsent() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, file] : files_) {
    if (file.unsent) names.push_back(name);
  }
  return names;
}

std::optional<std::string> Spool::Read(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return ReadUpTo(OpenRegularFileInRoot(folder_, name, O_NOFOLLOW), kMaxFileBytes);
}

std::vector<std::string> Spool::NotesOf(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (!files_.contains(name)) return {};
  return absl::StrSplit(files_.at(name).notes, '\n', absl::SkipEmpty());
}

// On a full disk a note lasts only for as long as this process.
void Spool::AddNote(const std::string& name, const std::string& note) {
  const std::lock_guard lock(mutex_);
  if (!files_.contains(name)) return;
  absl::StrAppend(&files_.at(name).notes, note, "\n");
  const Fd marker(
      openat(folder_.get(), MarkerOf(name).c_str(), O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC));
  WriteAll(marker.get(), note + "\n");
}

void Spool::MarkDone(const std::string& name) {
  const std::lock_guard lock(mutex_);
  Remove(MarkerOf(name));
  const auto window = files_.find(name);
  if (window != files_.end() && std::exchange(window->second.unsent, false)) {
    --usage_.unsent;
    std::string().swap(window->second.notes);
  }
  ShowUsage();
}

void Spool::ShowUsage() {
  const std::lock_guard lock(shown_mutex_);
  shown_usage_ = usage_;
  for (const auto& [name, file] : files_) shown_usage_.windows += file.windows;
}

Spool::Usage Spool::usage() const {
  const std::lock_guard lock(shown_mutex_);
  return shown_usage_;
}

}  // namespace pmuagent

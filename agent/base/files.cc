#include "agent/base/files.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>

#include <absl/strings/ascii.h>

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

template <typename... Arguments>
Fd FdFromSyscall(long number, Arguments... arguments) {
  return Fd(static_cast<int>(syscall(number, arguments...)));
}

Fd ReopenIfRegular(const Fd& handle) {
  if (!S_ISREG(StatusOf(handle).st_mode)) return {};
  // Without O_NONBLOCK the file's owner could stall the open with a lease.
  return Fd(open(handle.Path().c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

std::optional<std::string> ReadFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() ? ReadUpTo(file, SIZE_MAX) : std::nullopt;
}

std::optional<std::string> ReadUpTo(const Fd& file, size_t most_bytes) {
  std::string content;
  std::array<char, 16384> block;
  while (content.size() < most_bytes) {
    const ssize_t count = read(file.get(), block.data(), block.size());
    if (count < 0) return std::nullopt;
    if (count == 0) break;
    content.append(block.data(), count);
  }
  return content;
}

std::optional<std::string> ReadValue(const std::string& path) {
  std::optional<std::string> value = ReadFile(path);
  if (value) absl::StripAsciiWhitespace(&*value);
  return value;
}

std::vector<std::string> ListDirectory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string ReadAt(const Fd& file, uint64_t offset, size_t count) {
  std::string bytes(count, '\0');
  const ssize_t got = pread(file.get(), bytes.data(), count, static_cast<off_t>(offset));
  bytes.resize(std::max<ssize_t>(got, 0));
  return bytes;
}

std::string ReadCStringAt(const Fd& file, uint64_t offset) {
  std::string text = ReadAt(file, offset, 256);
  if (text.find('\0') == std::string::npos) text = ReadAt(file, offset, 4096);
  return text.substr(0, text.find('\0'));
}

std::optional<std::string> ReadLink(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return size < 0 ? std::nullopt : std::optional(std::string(target.data(), size));
}

struct stat StatusOf(const Fd& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

bool WriteAll(int fd, StringView content) {
  while (!content.empty()) {
    const ssize_t count = write(fd, content.data(), content.size());
    if (count < 0) return false;
    content.remove_prefix(count);
  }
  return true;
}

size_t WaitUntilReadable(const std::vector<int>& fds, uint64_t most_ns) {
  std::vector<pollfd> watched;
  watched.reserve(fds.size());
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  const timespec timeout{static_cast<time_t>(most_ns / kNsPerSecond),
                         static_cast<long>(most_ns % kNsPerSecond)};
  ppoll(watched.data(), watched.size(), &timeout, nullptr);
  return std::find_if(watched.begin(), watched.end(),
                      [](const pollfd& one) { return one.revents != 0; }) -
         watched.begin();
}

// A new descriptor gets the lowest number that is free.
bool AreDescriptorsShort() {
  constexpr rlim_t kKeptDescriptors = 32;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const Fd next(open("/", O_PATH | O_CLOEXEC));
  return !next.valid() || next.get() + kKeptDescriptors >= limit.rlim_cur;
}

Fd MemoryFile(StringView content) {
  Fd file(memfd_create("pmuagent", MFD_CLOEXEC));
  return WriteAll(file.get(), content) && lseek(file.get(), 0, SEEK_SET) == 0 ? std::move(file)
                                                                              : Fd();
}

Fd OpenRegularFile(const std::string& path) {
  return ReopenIfRegular(Fd(open(path.c_str(), O_PATH | O_CLOEXEC)));
}

Fd OpenRegularFileInRoot(const Fd& root, const std::string& path, int extra_flags) {
  open_how how{};
  how.flags = O_PATH | O_CLOEXEC | extra_flags;
  how.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
  return ReopenIfRegular(FdFromSyscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof(how)));
}

absl::StatusOr<Fd> MountPrivately(const char* type, bool is_writable) {
  const Fd context = FdFromSyscall(SYS_fsopen, type, FSOPEN_CLOEXEC);
  if (context.valid() &&
      syscall(SYS_fsconfig, context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0) {
    Fd mount = FdFromSyscall(SYS_fsmount, context.get(), FSMOUNT_CLOEXEC,
                             is_writable ? 0 : MOUNT_ATTR_RDONLY);
    if (mount.valid()) return mount;
  }
  return SystemFailure(absl::StrCat("mount a private ", type), errno);
}

}  // namespace pmuagent

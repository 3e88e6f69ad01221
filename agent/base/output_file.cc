#include "agent/base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

std::string TemporaryNameBeside(const std::string& path) {
  return std::filesystem::path(path).replace_filename(".pmuagent-XXXXXX");
}

// Some file systems have no owners or modes, and the content matters more: failures are ignored.
// A file that replaces another is no more readable than that one.
void SetOwnerAndMode(const Fd& file, const std::string& path) {
  const mode_t mask = umask(0);
  umask(mask);
  struct stat replaced {};
  fchmod(file.get(), 0666 & ~mask & (stat(path.c_str(), &replaced) == 0 ? replaced.st_mode : 0666));
  uid_t user = 0;
  gid_t group = 0;
  if (absl::SimpleAtoi(absl::NullSafeStringView(std::getenv("SUDO_UID")), &user) &&
      absl::SimpleAtoi(absl::NullSafeStringView(std::getenv("SUDO_GID")), &group)) {
    std::ignore = fchown(file.get(), user, group);
  }
}

// On failure errno says why.
bool WritePieces(int fd, const TextProducer& content) {
  int error = 0;
  content([&](StringView piece) {
    if (error == 0 && !WriteAll(fd, piece)) error = errno;
  });
  errno = error;
  return error == 0;
}

}  // namespace

absl::Status CheckWritable(const std::string& path) {
  const auto refusal = [&](StringView cause) {
    return UsageError("cannot write ", path, ": ", cause, "; give -o a file in a writable folder");
  };
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) {
    if (!S_ISREG(status.st_mode)) return refusal("it is not a regular file");
  } else if (errno != ENOENT) {
    return refusal(std::strerror(errno));
  }
  std::string temporary = TemporaryNameBeside(path);
  const Fd file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file.valid()) return refusal(std::strerror(errno));
  unlink(temporary.c_str());
  return absl::OkStatus();
}

absl::Status WriteWholeFile(const std::string& path, StringView content) {
  return WriteWholeFile(path, [&](const TextSink& sink) { sink(content); });
}

absl::Status WriteWholeFile(const std::string& path, const TextProducer& content) {
  std::string temporary = TemporaryNameBeside(path);
  const Fd file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file.valid()) return SystemFailure("write " + path, errno);
  absl::Cleanup remove_temporary = [&] { unlink(temporary.c_str()); };
  SetOwnerAndMode(file, path);
  if (!WritePieces(file.get(), content) || fdatasync(file.get()) != 0 ||
      rename(temporary.c_str(), path.c_str()) != 0) {
    return SystemFailure("write " + path, errno);
  }
  std::move(remove_temporary).Cancel();
  return absl::OkStatus();
}

absl::Status WriteStdout(StringView content) {
  return WriteStdout([&](const TextSink& sink) { sink(content); });
}

absl::Status WriteStdout(const TextProducer& content) {
  if (WritePieces(STDOUT_FILENO, content)) return absl::OkStatus();
  return errno == EPIPE ? absl::CancelledError("the reader of standard output has left")
                        : SystemFailure("write to standard output", errno);
}

}  // namespace pmuagent

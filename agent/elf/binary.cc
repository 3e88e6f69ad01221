#include "agent/elf/binary.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/elf/debug_file_access.h"

namespace pmuagent {

Binary::Binary(std::string path, std::unique_ptr<ElfFile> elf)
    : path_(std::move(path)), elf_(std::move(elf)) {
  if (elf_) version_ = {StatusOf(elf_->fd()), elf_->build_id()};
}

Binary::Binary(std::string path, std::unique_ptr<ElfFile> elf, FileVersion version,
               DebugFileOpener opener)
    : path_(std::move(path)),
      elf_(std::move(elf)),
      version_(std::move(version)),
      opener_(std::move(opener)) {}

std::vector<Fd> Binary::OpenDebugFiles(const DebugFileQuery& query) const {
  if (opener_) return opener_(query);
  return query.download ? DownloadDebugFile(version_.build_id)
                        : OpenDebugFileCandidates(query.paths, nullptr, version_.status);
}

bool Binary::WasOverwritten() const {
  if (!elf_) return false;
  const struct stat status = StatusOf(elf_->fd());
  if (ToNs(status.st_ctim) == ToNs(version_.status.st_ctim)) return false;
  // A build id does not cover the symbols' names, so it cannot vouch for a modified file.
  if (status.st_size != version_.status.st_size ||
      ToNs(status.st_mtim) != ToNs(version_.status.st_mtim))
    return true;
  // Unlinking moves only the change time, but so does `cp -p` of a build with the same date.
  const auto now = ElfFile::Open(Fd(fcntl(elf_->fd().get(), F_DUPFD_CLOEXEC, 0)));
  return !now || now->build_id() != version_.build_id;
}

}  // namespace pmuagent

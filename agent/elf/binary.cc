#include "agent/elf/binary.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
Binary::Binary(uint32_t id, std::string path, std::unique_ptr<ElfFile> elf,
               std::shared_ptr<Fd> root)
    : id_(id), path_(std::move(path)), elf_(std::move(elf)), root_(std::move(root)) {
  if (elf_) when_opened_ = StatusOf(elf_->fd());
}

bool Binary::WasOverwritten() const {
  if (!elf_) return false;
  const struct stat status = StatusOf(elf_->fd());
  if (ToNs(status.st_ctim) == ToNs(when_opened_.st_ctim)) return false;
  // A build id does not cover the symbols' names, so it cannot vouch for a modified file.
  if (status.st_size != when_opened_.st_size || ToNs(status.st_mtim) != ToNs(when_opened_.st_mtim))
    return true;
  // Unlinking moves only the change time, but so does `cp -p` of a build with the same date.
  const auto now = ElfFile::Open(Fd(fcntl(elf_->fd().get(), F_DUPFD_CLOEXEC, 0)));
  return !now || now->build_id() != elf_->build_id();
}

}  // namespace pmuagent

#include "agent/elf/binary.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

uint64_t ModifiedNs(const Fd& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return ToNs(status.st_mtim);
}

}  // namespace

Binary::Binary(uint32_t id, std::string path, std::unique_ptr<ElfFile> elf,
               std::shared_ptr<Fd> root)
    : id_(id), path_(std::move(path)), elf_(std::move(elf)), root_(std::move(root)) {
  if (elf_) modified_ns_ = ModifiedNs(elf_->fd());
}

bool Binary::WasOverwritten() const {
  if (!elf_ || ModifiedNs(elf_->fd()) == modified_ns_) return false;
  const auto now = ElfFile::Open(Fd(fcntl(elf_->fd().get(), F_DUPFD_CLOEXEC, 0)));
  return !now || now->build_id().empty() || now->build_id() != elf_->build_id();
}

}  // namespace pmuagent

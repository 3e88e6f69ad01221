#include "agent/target/elf/binary.h"

#include <fcntl.h>
#include <lzma.h>
#include <sys/stat.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/target/elf/debug_file_access.h"
#include "agent/target/elf/debuginfod.h"

namespace pmuagent {

uint32_t ChecksumOf(const ElfFile& elf) {
  constexpr uint64_t kBlockBytes = 16 << 10;
  constexpr uint64_t kBlocks = 64;
  if (!elf.build_id().empty()) return 0;
  const uint64_t size = StatusOf(elf.fd()).st_size;
  uint32_t checksum = 0;
  for (uint64_t offset = 0; offset < size; offset += std::max(kBlockBytes, size / kBlocks)) {
    const std::string block = ReadAt(elf.fd(), offset, kBlockBytes);
    checksum = lzma_crc32(reinterpret_cast<const uint8_t*>(block.data()), block.size(), checksum);
  }
  return checksum;
}

Binary::Binary(std::string path, std::unique_ptr<ElfFile> elf)
    : path_(std::move(path)), elf_(std::move(elf)) {
  if (elf_) version_ = {StatusOf(elf_->fd()), elf_->build_id(), ChecksumOf(*elf_)};
}

Binary::Binary(std::string path, std::unique_ptr<ElfFile> elf, FileVersion version,
               DebugFileOpener opener)
    : path_(std::move(path)),
      elf_(std::move(elf)),
      version_(std::move(version)),
      opener_(std::move(opener)) {}

std::vector<Fd> Binary::OpenDebugFiles(const DebugFileQuery& query) const {
  if (opener_) return opener_(query);
  if (query.download) return DownloadDebugFile(version_.build_id);
  const Fd root(open("/", O_PATH | O_CLOEXEC));
  return OpenDebugFileCandidates(query.paths, &root, version_.status);
}

bool Binary::WasOverwritten() const {
  if (!elf_) return false;
  const struct stat status = StatusOf(elf_->fd());
  if (ToNs(status.st_ctim) == ToNs(version_.status.st_ctim)) return false;
  // A build id does not cover the symbols' names, so it cannot vouch for a modified file.
  if (status.st_size != version_.status.st_size ||
      ToNs(status.st_mtim) != ToNs(version_.status.st_mtim))
    return true;
  // Only the ctime has changed. Unlinking does that, but so does `cp -p` of another build with the
  // same size and mtime, so the build id or the checksum decides.
  const auto now = ElfFile::Open(Fd(fcntl(elf_->fd().get(), F_DUPFD_CLOEXEC, 0)));
  return !now || now->build_id() != version_.build_id || ChecksumOf(*now) != version_.checksum;
}

}  // namespace pmuagent

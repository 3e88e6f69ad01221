#include "agent/collect/symbolize/local_build.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "agent/base/files.h"
#include "agent/target/process/mapped_files.h"

namespace pmuagent {

std::string PerfBuildIdCache() {
  return absl::StrCat(absl::NullSafeStringView(std::getenv("HOME")), "/.debug");
}

std::optional<Binary> OpenLocalBuild(const std::string& path, const std::string& build_id,
                                     uint64_t inode) {
  std::unique_ptr<ElfFile> elf =
      ElfFile::Open(path == "[vdso]" ? OpenOwnVdso() : OpenRegularFile(path));
  if (elf && (build_id.empty() ? inode != 0 && StatusOf(elf->fd()).st_ino == inode
                               : elf->build_id() == build_id))
    return Binary(path, std::move(elf));
  if (build_id.size() < 3 || !std::ranges::all_of(build_id, absl::ascii_isxdigit))
    return std::nullopt;
  elf = ElfFile::Open(
      OpenRegularFile(absl::StrCat(PerfBuildIdCache(), "/.build-id/", build_id.substr(0, 2), "/",
                                   build_id.substr(2), path == "[vdso]" ? "/vdso" : "/elf")));
  if (!elf || elf->build_id() != build_id) return std::nullopt;
  return Binary(path, std::move(elf));
}

}  // namespace pmuagent

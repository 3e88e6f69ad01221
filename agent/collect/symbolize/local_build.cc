#include "agent/collect/symbolize/local_build.h"

#include <fcntl.h>

#include <algorithm>

#include <absl/strings/ascii.h>

#include "agent/base/files.h"
#include "agent/base/log.h"
#include "agent/collect/symbolize/file_namer.h"
#include "agent/target/process/mapped_files.h"
#include "agent/target/symbols/binary_names.h"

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

std::vector<CodeName> NameOffsets(const Binary& binary, const std::vector<uint64_t>& offsets,
                                  const NamingOptions& options) {
  BinaryNamer namer(binary, options);
  std::vector<CodeName> names = namer.NameBySymbols(offsets);
  if (!options.source_lines || !namer.has_dwarf()) return names;
  const auto sandbox = Sandbox::Start();
  if (!sandbox.ok()) {
    LogWarning(absl::StrCat(binary.path(), " gets no source lines: ", sandbox.status().message()));
    return names;
  }
  const TargetFile file{
      .path = binary.path(),
      .file = ShareTargetFd(Fd(fcntl(binary.elf()->fd().get(), F_DUPFD_CLOEXEC, 0))),
      .root = ShareTargetFd(Fd(open("/", O_PATH | O_CLOEXEC))),
      .version = binary.version()};
  std::vector<NamedOffset> named(names.size());
  for (size_t index = 0; index < names.size(); ++index) named[index].name = std::move(names[index]);
  FileNamer(**sandbox, options, false).AddDwarfNames(file, offsets, named);
  for (size_t index = 0; index < names.size(); ++index) names[index] = std::move(named[index].name);
  return names;
}

}  // namespace pmuagent

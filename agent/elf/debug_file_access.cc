#include "agent/elf/debug_file_access.h"

#include <elf.h>
#include <fcntl.h>

#include <cstdlib>

#include <absl/strings/match.h>
#include <elfutils/debuginfod.h>

#include "agent/base/files.h"
#include "agent/base/lazy_library.h"

namespace pmuagent {
namespace {

// Loaded on request, because it brings an HTTP and a TLS library into every run otherwise.
void* DebuginfodLibrary() { return dlopen(DEBUGINFOD_SONAME, RTLD_NOW); }

}  // namespace

// Only root and the binary's owner may say what its functions are called.
std::vector<Fd> OpenDebugFileCandidates(const std::vector<std::string>& paths, const Fd* root,
                                        const struct stat& binary) {
  constexpr size_t kMostPaths = 4;
  const Fd our_root(open("/", O_PATH | O_CLOEXEC));
  std::vector<Fd> files;
  for (const Fd* start : {root, &our_root}) {
    for (size_t index = 0; start != nullptr && index < std::min(paths.size(), kMostPaths);
         ++index) {
      const std::string& path = paths[index];
      // Outside its root, a process may only lead us to the folder of installed debug files.
      if (start == &our_root &&
          (!absl::StartsWith(path, kDebugFolder) || absl::StrContains(path, "/../")))
        continue;
      Fd file = OpenRegularFileInRoot(*start, path);
      const struct stat status = StatusOf(file);
      // A parser that has been taken over must not be given a file of any other kind.
      if (file.valid() && (status.st_uid == 0 || status.st_uid == binary.st_uid) &&
          status.st_size < kMaxDebugFileBytes &&
          (status.st_dev != binary.st_dev || status.st_ino != binary.st_ino) &&
          ReadAt(file, 0, SELFMAG) == ELFMAG)
        files.push_back(std::move(file));
    }
  }
  return files;
}

absl::Status CheckDebuginfod() {
  if (absl::NullSafeStringView(std::getenv(DEBUGINFOD_URLS_ENV_VAR)).empty()) {
    return UsageError("--debuginfod has no server to ask; set " DEBUGINFOD_URLS_ENV_VAR);
  }
  if (DebuginfodLibrary() == nullptr) {
    return Failure("--debuginfod needs " DEBUGINFOD_SONAME "; install libdebuginfod1");
  }
  return absl::OkStatus();
}

std::vector<Fd> DownloadDebugFile(const std::string& build_id) {
  void* library = DebuginfodLibrary();
  std::vector<Fd> files;
  if (library == nullptr || build_id.empty()) return files;
  debuginfod_client* client = FUNCTION_IN(library, debuginfod_begin)();
  if (client == nullptr) return files;
  const auto* hexadecimal = reinterpret_cast<const unsigned char*>(build_id.c_str());
  Fd file(FUNCTION_IN(library, debuginfod_find_debuginfo)(client, hexadecimal, 0, nullptr));
  FUNCTION_IN(library, debuginfod_end)(client);
  if (file.valid()) files.push_back(std::move(file));
  return files;
}

}  // namespace pmuagent

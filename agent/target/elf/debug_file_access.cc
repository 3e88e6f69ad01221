#include "agent/target/elf/debug_file_access.h"

#include <elf.h>
#include <fcntl.h>

#include <absl/strings/match.h>

#include "agent/base/files.h"

namespace pmuagent {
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

}  // namespace pmuagent

// A program or library that is being parsed, with the way to its debug files. While recording,
// these exist only in the sandbox; `report` makes them of the local files that a profile names.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/target/elf/elf_file.h"

namespace pmuagent {

// What a file was like when it was first opened.
struct FileVersion {
  struct stat status {};
  std::string build_id;
  uint32_t checksum = 0;

  auto Members() { return std::tie(status, build_id, checksum); }
};

// Tells apart builds that have no build id, by up to 1 MiB of their bytes. 0 for other files.
uint32_t ChecksumOf(const ElfFile& elf);

struct DebugFileQuery {
  std::vector<std::string> paths;
  bool download = false;  // From debuginfod, instead of the paths.

  auto Members() { return std::tie(paths, download); }
};

class Binary {
 public:
  using DebugFileOpener = std::function<std::vector<Fd>(const DebugFileQuery&)>;

  // `elf` is null if the file is unreadable or damaged. This one opens its debug files itself.
  Binary(std::string path, std::unique_ptr<ElfFile> elf);
  Binary(std::string path, std::unique_ptr<ElfFile> elf, FileVersion version,
         DebugFileOpener opener);

  const std::string& path() const { return path_; }
  const FileVersion& version() const { return version_; }
  const ElfFile* elf() const { return elf_.get(); }

  // Those that exist and may be trusted to be about this binary. The caller checks that they are.
  std::vector<Fd> OpenDebugFiles(const DebugFileQuery& query) const;

  // Whether the file has been rewritten in place, so that it no longer holds the code that ran.
  bool WasOverwritten() const;

 private:
  std::string path_;
  std::unique_ptr<ElfFile> elf_;
  FileVersion version_;
  DebugFileOpener opener_;
};

}  // namespace pmuagent

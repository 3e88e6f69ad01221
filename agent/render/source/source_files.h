// Finds the source code for a listing.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

// The text of the lines that debug information names. Whoever built a binary chose those paths, so
// a file is read only if it is named as source code is, and is public or the binary's owner's.
class SourceFiles {
 public:
  // `binary` is that of the file which names the lines, if it is here. `folder` may be empty.
  SourceFiles(std::optional<struct stat> binary, std::string folder, bool reads_only_folder = false)
      : binary_(binary), folder_(std::move(folder)), reads_only_folder_(reads_only_folder) {}

  // The tree may have been built elsewhere: `/build/x/src/a.c` may be `FOLDER/src/a.c`. The
  // function's own file tells what the folder stands for, so that a library's `a.c` is not taken
  // for that one. Returns whether the folder has the file.
  bool PlaceFolderBy(StringView own_file);

  // Printable; empty if it cannot be had.
  std::string Line(const std::string& path, uint32_t number);
  std::optional<std::string> IndentedLine(const std::string& path, uint32_t number);
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  Fd OpenInFolder(StringView path) const;
  std::vector<std::string> Read(const std::string& path);

  const std::optional<struct stat> binary_;
  const std::string folder_;
  const bool reads_only_folder_;
  std::string built_in_;  // What the folder stands for.
  std::map<std::string, std::vector<std::string>> files_;
  std::vector<std::string> notes_;
};

}  // namespace pmuagent

#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <string>

#include "agent/base/fd.h"
#include "agent/elf/elf_file.h"

namespace pmuagent {

// One version of a file that some process has mapped as code. It stays open, so it can be read
// after the process has ended and the file has been deleted.
class Binary {
 public:
  // `elf` is null if the file is unreadable or damaged. `root` is the process's root, if known.
  Binary(uint32_t id, std::string path, std::unique_ptr<ElfFile> elf, std::shared_ptr<Fd> root);

  uint32_t id() const { return id_; }
  const std::string& path() const { return path_; }
  const Fd* root() const { return root_.get(); }

  const ElfFile* elf() const { return elf_.get(); }

  // Whether the file has been rewritten in place, so that it no longer holds the code that ran.
  bool WasOverwritten() const;

 private:
  uint32_t id_;
  std::string path_;
  std::unique_ptr<ElfFile> elf_;
  std::shared_ptr<Fd> root_;
  struct stat when_opened_ {};
};

}  // namespace pmuagent

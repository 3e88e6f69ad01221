// A file that a target has mapped as code, as the agent holds it: open, numbered and never parsed.
// The unwinder's thread makes these, and each window shares those that it needs with the
// symbolizer. The rest of this header runs jobs on such a file in the sandbox.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "agent/target/elf/binary.h"
#include "agent/target/process/data_place.h"
#include "agent/target/sandbox/target_reader.h"

namespace pmuagent {

// It stays open, so it can be read after the process has ended and the file has been deleted.
struct TargetFile {
  uint32_t id = 0;
  std::string path;
  SharedFd file;  // Null if only the path is known.
  SharedFd root;  // That of a process which has mapped it, if known.
  FileVersion version;
  std::vector<LoadSegment> segments;
  bool found_no_room = false;  // That is why only its path is known.

  Blocker file_system() const { return {Blocker::kFileSystem, version.status.st_dev}; }
};

// What a job gets: the file as far as a parser may know it, and the job's own arguments.
template <typename Arguments>
struct FileJob {
  uint32_t id = 0;
  std::string path;
  FileVersion version;
  Arguments arguments{};

  auto Members() { return std::tie(id, path, version, arguments); }
};

TargetReader::FileServer DebugFileServer(TargetReader& reader, const TargetFile& file,
                                         bool may_download);

template <typename Reply, typename Arguments>
absl::StatusOr<Reply> ParseFile(TargetReader& reader, const TargetFile& file,
                                Reply (*job)(ParserContext&, const FileJob<Arguments>&),
                                Arguments arguments, bool may_download = false) {
  return reader.Parse(job, {file.id, file.path, file.version, std::move(arguments)},
                      file.file_system(), file.file.get(),
                      DebugFileServer(reader, file, may_download));
}

// In a parser: the file that came with the job.
Binary OpenBinaryOfJob(ParserContext& context, const std::string& path, const FileVersion& version);

// In a parser: keeps a `Reader` of each file from job to job, within a budget.
// Files that are read in a cycle would each be dropped just before their turn. So with
// `kKeepsTheFirst`, those that came first stay.
template <typename Reader, size_t kBudgetBytes, bool kKeepsTheFirst = false>
class ReaderCache {
 public:
  // Null if the file is not ELF. A new reader is made from the binary and `extras`.
  template <typename Arguments, typename... Extras>
  Reader* Get(ParserContext& context, const FileJob<Arguments>& job, const Extras&... extras) {
    constexpr size_t kMostFiles = 256;
    auto found = std::ranges::find(entries_, job.id, &Entry::id);
    if (found == entries_.end()) {
      found = entries_.insert(
          entries_.end(),
          Entry{job.id, std::make_unique<Binary>(OpenBinaryOfJob(context, job.path, job.version))});
      if (found->binary->elf() != nullptr)
        found->reader = std::make_unique<Reader>(*found->binary, extras...);
    }
    if (!kKeepsTheFirst) entries_.splice(entries_.begin(), entries_, found);
    size_t bytes = 0;
    size_t count = 0;
    entries_.remove_if([&](const Entry& entry) {
      const size_t own = entry.reader ? entry.reader->memory_bytes() : 0;
      if (entry.id != job.id && (bytes + own > kBudgetBytes || count >= kMostFiles)) return true;
      bytes += own;
      ++count;
      return false;
    });
    return found->reader.get();
  }

 private:
  struct Entry {
    uint32_t id;
    std::unique_ptr<Binary> binary;
    std::unique_ptr<Reader> reader;
  };

  std::list<Entry> entries_;  // The first have the best claim to stay.
};

}  // namespace pmuagent

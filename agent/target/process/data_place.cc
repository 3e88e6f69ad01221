#include "agent/target/process/data_place.h"

#include <absl/strings/match.h>

#include "agent/base/text.h"
#include "agent/target/process/mapped_files.h"

namespace pmuagent {
namespace {

std::string RegionOf(const MappedFile* mapped) {
  // No record reports an mremap, and what is moved is nearly always anonymous.
  if (mapped == nullptr) return "[anon]";
  const std::string& path = mapped->range.path;
  if (path == "[heap]" || path == "[stack]") return path;
  return IsAnonymous(path) ? "[anon]" : std::string(BaseName(PathOf(mapped->range)));
}

// What has been added to the file's addresses, judging by where its code is.
std::optional<uint64_t> LoadBias(const MappedRange& code,
                                 const std::vector<LoadSegment>& segments) {
  for (const LoadSegment& segment : segments) {
    const bool overlaps = segment.offset < code.offset + (code.end - code.start) &&
                          code.offset < segment.offset + segment.file_bytes;
    if ((segment.flags & PF_X) != 0 && overlaps)
      return code.start - code.offset + segment.offset - segment.address;
  }
  return std::nullopt;
}

}  // namespace

std::vector<LoadSegment> LoadSegmentsOf(const ElfFile& elf) {
  constexpr size_t kMostSegments = 32;
  std::vector<LoadSegment> segments;
  for (const Elf64_Phdr& header : elf.segments()) {
    if (header.p_type == PT_LOAD && segments.size() < kMostSegments)
      segments.push_back(
          {header.p_offset, header.p_vaddr, header.p_filesz, header.p_memsz, header.p_flags});
  }
  return segments;
}

DataPlace FindDataPlace(const Process& process, uint64_t address, uint64_t time_ns,
                        const std::function<std::vector<LoadSegment>(MappedFile&)>& segments_of) {
  if (address >> 63 != 0) return {"[kernel]"};
  const MappedFile* mapped = process.data_space.Find(address, time_ns);
  const MappedFile* as_code = process.space.Find(address, time_ns);
  if (as_code != nullptr && (mapped == nullptr || as_code->mapped_ns >= mapped->mapped_ns))
    mapped = as_code;
  DataPlace place{RegionOf(mapped), mapped != nullptr && !mapped->range.is_writable};
  // Uninitialised variables are in anonymous memory that follows their binary, so it is the code
  // nearby that tells.
  for (MappedFile* code : process.space.Around(address)) {
    const MappedFile* over_code = process.data_space.Find(code->range.start, time_ns);
    const bool is_unloaded = over_code != nullptr && over_code->mapped_ns > code->mapped_ns;
    const bool is_other_file = mapped != nullptr && !IsAnonymous(mapped->range.path) &&
                               PathOf(mapped->range) != PathOf(code->range);
    if (is_unloaded || is_other_file || code->mapped_ns > time_ns || IsAnonymous(code->range.path))
      continue;
    const std::vector<LoadSegment> segments = segments_of(*code);
    const std::optional<uint64_t> bias = LoadBias(code->range, segments);
    for (const LoadSegment& segment : segments) {
      if (!bias || address - *bias - segment.address >= segment.memory_bytes) continue;
      return {RegionOf(code), (segment.flags & PF_W) == 0, code, address - *bias};
    }
  }
  return place;
}

}  // namespace pmuagent

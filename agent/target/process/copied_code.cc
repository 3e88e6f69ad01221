#include "agent/target/process/copied_code.h"

#include <algorithm>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/target/process/process_memory.h"

namespace pmuagent {
namespace {

// libhugetlbfs copies to a file that it has unlinked.
bool MayBeACopy(const MappedRange& range) {
  return range.is_code && range.path != "[vdso]" &&
         (IsAnonymous(range.path) || range.path.ends_with(" (deleted)"));
}

// The mappings beside a range that may be the rest of its file: the headers before it, or a later
// part after it. Segments that are aligned for huge pages leave gaps.
std::vector<MappedRange> NeighboursOf(const std::vector<MappedRange>& ranges, size_t index) {
  constexpr uint64_t kWidestGap = 4 << 20;
  const MappedRange& copy = ranges[index];
  std::vector<MappedRange> neighbours;
  if (index + 1 < ranges.size() && ranges[index + 1].offset != 0 &&
      ranges[index + 1].start - copy.end <= kWidestGap)
    neighbours.push_back(ranges[index + 1]);
  if (index > 0 && ranges[index - 1].offset == 0 && !ranges[index - 1].is_code &&
      copy.start - ranges[index - 1].end <= kWidestGap)
    neighbours.push_back(ranges[index - 1]);
  std::erase_if(neighbours, [&](const MappedRange& neighbour) {
    return IsAnonymous(neighbour.path) || neighbour.inode == copy.inode;
  });
  return neighbours;
}

// Returns what turns an address in the copy into an offset in the neighbour's file. Segments can
// share a page of the file, so each is tried as the one that the neighbour maps.
std::optional<uint64_t> MatchWithFile(ProcessMemory& memory, const MappedRange& copy,
                                      const MappedRange& neighbour, const TargetFile& file) {
  constexpr uint64_t kComparedBytes = 4096;
  for (const LoadSegment& beside : file.segments) {
    const uint64_t bias = neighbour.start - neighbour.offset + beside.offset - beside.address;
    for (const LoadSegment& code : file.segments) {
      const uint64_t start = std::max(copy.start, bias + code.address);
      const uint64_t end = std::min(copy.end, bias + code.address + code.file_bytes);
      if ((code.flags & PF_X) == 0 || start >= end) continue;
      const uint64_t offset_minus_address = code.offset - code.address - bias;
      const uint64_t count = std::min(end - start, kComparedBytes);
      const uint64_t middle = start + (end - start - count) / 2;
      const std::string bytes = memory.Read(middle, count);
      if (!bytes.empty() && bytes == ReadAt(*file.file, middle + offset_minus_address, count))
        return offset_minus_address;
    }
  }
  return std::nullopt;
}

}  // namespace

void RecognizeCopiedCode(const ProcFs& proc, TargetReader& reader, FileTable& files,
                         Process& process, const MappedFile& mapped) {
  if (mapped.mapped_ns < process.copied_code_sought_ns || process.superseded ||
      (mapped.mapped_ns != 0 && !mapped.replaced_a_file) || !MayBeACopy(mapped.range))
    return;
  process.copied_code_sought_ns = MonotonicNs();
  const std::vector<MappedRange> ranges = ReadMappings(reader, proc, process.pid);
  for (size_t index = 0; index < ranges.size(); ++index) {
    const MappedRange& copy = ranges[index];
    if (!MayBeACopy(copy)) continue;
    for (const MappedRange& neighbour : NeighboursOf(ranges, index)) {
      MappedFile beside{neighbour};
      const TargetFile* file = files.Resolve(process, beside).file;
      if (file == nullptr || !file->file) continue;
      const auto match = [proc, pid = process.pid, copy, neighbour, file = *file] {
        ProcessMemory memory(proc, pid);
        return MatchWithFile(memory, copy, neighbour, file);
      };
      const std::optional<uint64_t> offset_minus_address =
          reader.Open({Blocker::kProcess, process.pid}, match).value_or(std::nullopt);
      if (!offset_minus_address) continue;
      for (MappedFile* known : process.space.All()) {
        const uint64_t start = known->range.start;
        const uint64_t end = known->range.end;
        if (start >= copy.end || end <= copy.start || !MayBeACopy(known->range)) continue;
        known->range = {
            start,           end,           start + *offset_minus_address, neighbour.device,
            neighbour.inode, neighbour.path};
        known->file_id = file->id;
      }
      break;
    }
  }
}

}  // namespace pmuagent

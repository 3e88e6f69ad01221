#include "agent/collect/perf/side_band_records.h"

#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <absl/strings/escaping.h>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

constexpr size_t kMostCommBytes = 15;

void ReadMmap(const perf_event_header& header, ByteReader& reader, SideBandRecord& record) {
  record.range.is_code = (header.misc & PERF_RECORD_MISC_MMAP_DATA) == 0;
  record.pid = reader.Read<uint32_t>();
  reader.Read<uint32_t>();  // The tid.
  record.range.start = reader.Read<uint64_t>();
  record.range.end = record.range.start + reader.Read<uint64_t>();
  record.range.offset = reader.Read<uint64_t>();
  if (header.type == PERF_RECORD_MMAP2) {
    // These bytes hold either the file's device, inode and generation, or its build id.
    ByteReader identity(reader.Bytes(24));
    if ((header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) != 0) {
      const auto size = identity.Read<std::array<uint8_t, 4>>().front();
      record.build_id = absl::BytesToHexString(identity.Bytes(size));
    } else {
      const auto major = identity.Read<uint32_t>();
      record.range.device = makedev(major, identity.Read<uint32_t>());
      record.range.inode = identity.Read<uint64_t>();
    }
    const auto protection = reader.Read<uint32_t>();
    record.range.is_writable = (protection & PROT_WRITE) != 0;
    reader.Read<uint32_t>();  // The flags.
  }
  record.range.path = std::string(reader.CString());
}

// Returns whether the record is about a process rather than one more thread.
bool ReadTask(ByteReader& reader, SideBandRecord& record) {
  record.pid = reader.Read<uint32_t>();
  record.parent = reader.Read<uint32_t>();
  return reader.Read<uint32_t>() == record.pid;
}

}  // namespace

std::optional<SideBandRecord> ParseSideBandRecord(StringView bytes) {
  ByteReader reader(bytes);
  const auto header = reader.Read<perf_event_header>();
  SideBandRecord record{.time_ns = ByteReader(bytes, bytes.size() - 8).Read<uint64_t>()};
  bool useful = true;
  switch (header.type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
      record.kind = SideBandRecord::kMmap;
      ReadMmap(header, reader, record);
      useful = record.pid != 0;
      break;
    case PERF_RECORD_COMM:
      record.kind = SideBandRecord::kExec;
      record.pid = reader.Read<uint32_t>();
      useful = record.pid != 0 && (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0;
      break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
      record.kind =
          header.type == PERF_RECORD_FORK ? SideBandRecord::kFork : SideBandRecord::kMainThreadExit;
      useful = ReadTask(reader, record) && record.pid != 0;
      break;
    case PERF_RECORD_KSYMBOL:
      record.kind = SideBandRecord::kKernelCode;
      record.range.start = reader.Read<uint64_t>();
      record.range.end = record.range.start + reader.Read<uint32_t>();
      reader.Bytes(4);  // The type and the flags.
      record.range.path = std::string(reader.CString());
      break;
    case PERF_RECORD_CGROUP:
      record.kind = SideBandRecord::kCgroup;
      record.id = reader.Read<uint64_t>();
      record.range.path = std::string(reader.CString());
      break;
    default:
      useful = false;
  }
  return useful && reader.ok() ? std::optional(std::move(record)) : std::nullopt;
}

std::optional<ThreadRecord> ParseThreadRecord(StringView bytes) {
  ByteReader reader(bytes);
  const auto header = reader.Read<perf_event_header>();
  ThreadRecord record{.time_ns = ByteReader(bytes, bytes.size() - 8).Read<uint64_t>(),
                      .pid = reader.Read<uint32_t>()};
  if (header.type == PERF_RECORD_COMM) {
    record.kind = (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0 ? ThreadRecord::kExec
                                                                  : ThreadRecord::kRename;
    record.tid = reader.Read<uint32_t>();
    record.comm = std::string(reader.CString().substr(0, kMostCommBytes));
  } else if (header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT) {
    record.kind = header.type == PERF_RECORD_FORK ? ThreadRecord::kFork : ThreadRecord::kExit;
    record.parent_pid = reader.Read<uint32_t>();
    record.tid = reader.Read<uint32_t>();
    record.parent_tid = reader.Read<uint32_t>();
  }
  return record.tid != 0 && reader.ok() ? std::optional(std::move(record)) : std::nullopt;
}

}  // namespace pmuagent

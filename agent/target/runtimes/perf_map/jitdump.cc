#include "agent/target/runtimes/perf_map/jitdump.h"

#include <algorithm>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

constexpr uint32_t kJitdumpMagic = 0x4a695444;
enum JitdumpRecordKind : uint32_t { kCodeLoad, kCodeMove };

struct JitdumpHeader {
  uint32_t magic, version, bytes, machine, padding, pid;
  uint64_t time, flags;
};

struct RecordHeader {
  uint32_t kind, bytes;
  uint64_t time;
};

struct CodeLoad {  // The name and the machine code follow.
  uint32_t pid, tid;
  uint64_t mapped_at, start, size, index;
};

struct CodeMove {
  uint32_t pid, tid;
  uint64_t mapped_at, old_start, start, size, index;
};

}  // namespace

uint64_t ParseJitdump(StringView bytes, bool is_start_of_file, std::vector<JitCode>& found) {
  uint64_t position = 0;
  if (is_start_of_file) {
    const auto header = ByteReader(bytes).Read<JitdumpHeader>();
    if (header.magic != kJitdumpMagic || header.bytes < sizeof(header)) return 0;
    position = header.bytes;
  }
  for (;;) {
    ByteReader reader(bytes, position);
    const auto header = reader.Read<RecordHeader>();
    if (header.bytes < sizeof(header)) return position;
    const size_t needed =
        header.kind > kCodeMove
            ? 0
            : std::min<size_t>(header.bytes - sizeof(header), sizeof(CodeLoad) + kMaxJitNameBytes);
    ByteReader body(reader.Bytes(needed));
    if (!reader.ok()) return position;
    if (header.kind == kCodeLoad) {
      const auto load = body.Read<CodeLoad>();
      const StringView rest = body.Bytes(body.remaining());
      found.push_back({load.start, load.size, std::string(rest.substr(0, rest.find('\0')))});
    } else if (header.kind == kCodeMove) {
      const auto move = body.Read<CodeMove>();
      found.push_back({move.start, move.size, "", move.old_start});
    }
    position += header.bytes;
  }
}

}  // namespace pmuagent

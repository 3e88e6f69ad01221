#include "agent/collect/perf_data/record_stream.h"

#include "agent/base/files.h"
#include "agent/plan/events/planner.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {
namespace {

// The records that perf adds to the kernel's.
enum OwnRecord : uint32_t {
  kAttr = 64,
  kTracingData = 66,
  kBuildId = 67,
  kHardwareTrace = 71,
  kEventUpdate = 78,
  kFeature = 80,
  kCompressed = 81,
  kCompressedWithSize = 83
};

constexpr size_t kPipeHeaderBytes = 16;
constexpr size_t kBlockBytes = 256 << 10;
constexpr uint64_t kMostSectionBytes = 16 << 20;
constexpr uint64_t kLargestPackingRatio = 2000;

struct FileSection {
  uint64_t offset;
  uint64_t size;
};

struct FileHeader {
  uint64_t magic;
  uint64_t size;
  uint64_t attr_entry_bytes;
  FileSection attrs;
  FileSection data;
  FileSection event_types;
  std::array<char, 32> features;
};

size_t SizeOfRecord(StringView start) { return ByteReader(start).Read<perf_event_header>().size; }

}  // namespace

absl::StatusOr<RecordStream> RecordStream::Open(const Fd& file, std::string start,
                                                PerfHeader& header) {
  RecordStream stream(file, std::move(start), header);
  if (ByteReader(stream.Peek(kPipeHeaderBytes), kPerfDataMagic.size()).Read<uint64_t>() ==
      kPipeHeaderBytes) {
    stream.Skip(kPipeHeaderBytes);
  } else {
    RETURN_IF_ERROR(stream.ReadFileHeader());
  }
  return stream;
}

absl::Status RecordStream::ReadFileHeader() {
  // What describes the records comes after them, so the file cannot be read in one pass.
  if (lseek(file_.get(), 0, SEEK_CUR) < 0) {
    Fd copy = MemoryFile("");
    uint64_t copied = 0;
    for (StringView block; !(block = Peek(kBlockBytes)).empty(); Skip(block.size())) {
      if ((copied += block.size()) > kMaxLoadedBytes || !WriteAll(copy.get(), block))
        return absl::UnimplementedError(
            "it is too large to be read through a pipe; name the file instead");
    }
    file_ = std::move(copy);
  }
  const std::string bytes = ReadAt(file_, 0, sizeof(FileHeader));
  const auto header = ByteReader(bytes).Read<FileHeader>();
  if (header.attr_entry_bytes < PERF_ATTR_SIZE_VER0 + sizeof(FileSection) ||
      header.attr_entry_bytes > 4096 || header.data.offset > INT64_MAX)
    return UsageError("its perf.data header is damaged or cut short");
  uint64_t id_bytes = 0;
  const std::string attrs =
      ReadAt(file_, header.attrs.offset, std::min(header.attrs.size, kMostSectionBytes));
  for (ByteReader reader(attrs); reader.remaining() >= header.attr_entry_bytes;) {
    const StringView attr = reader.Bytes(header.attr_entry_bytes - sizeof(FileSection));
    const auto ids = reader.Read<FileSection>();
    const std::string id_list =
        ReadAt(file_, ids.offset, std::min(ids.size, kMostSectionBytes - id_bytes));
    id_bytes += id_list.size();
    if (!header_->AddEvent(attr, id_list))
      return absl::OutOfRangeError(
          absl::StrCat("it has more than the limit of ", kMaxEvsels, " events"));
  }
  if (header.data.size != 0) {
    bytes_left_ = header.data.size;
    ReadFeatures(header.data.offset + header.data.size,
                 {header.features.data(), header.features.size()});
  } else {
    damage_ = "perf did not finish writing it";
  }
  buffer_.clear();
  position_ = 0;
  lseek(file_.get(), static_cast<off_t>(header.data.offset), SEEK_SET);
  return absl::OkStatus();
}

void RecordStream::ReadFeatures(uint64_t table_offset, StringView bitmap) {
  constexpr size_t kKnownFeatures = 32;
  const auto file_bytes = static_cast<uint64_t>(StatusOf(file_).st_size);
  for (size_t number = 0; number < kKnownFeatures; ++number) {
    if ((bitmap[number / 8] >> number % 8 & 1) == 0) continue;
    const std::string entry =
        ReadAt(file_, std::exchange(table_offset, table_offset + sizeof(FileSection)),
               sizeof(FileSection));
    const auto section = ByteReader(entry).Read<FileSection>();
    if (entry.size() < sizeof(section) || section.offset > file_bytes ||
        section.size > file_bytes - section.offset)
      damage_ = "it is cut short, and lacks the descriptions of its events or its host";
    header_->AddFeature(number, ReadAt(file_, section.offset,
                                       std::min({section.size, kMostSectionBytes, file_bytes})));
  }
}

StringView RecordStream::Peek(size_t count) {
  if (buffer_.size() - position_ < count) buffer_.erase(0, std::exchange(position_, 0));
  while (buffer_.size() - position_ < count) {
    const size_t before = buffer_.size();
    buffer_.resize(before + kBlockBytes);
    const ssize_t got = read(file_.get(), buffer_.data() + before, kBlockBytes);
    buffer_.resize(before + std::max<ssize_t>(got, 0));
    if (got <= 0) break;
  }
  return StringView(buffer_).substr(position_, count);
}

void RecordStream::Skip(uint64_t count) {
  if (bytes_left_) *bytes_left_ -= std::min(count, *bytes_left_);
  for (size_t got = 1; count > 0 && got > 0; count -= got) {
    got = Peek(std::min<uint64_t>(count, kBlockBytes)).size();
    position_ += got;
  }
}

StringView RecordStream::Fail(const std::string& damage) {
  damage_ = damage;
  has_failed_ = true;
  return {};
}

StringView RecordStream::NextStored() {
  if (bytes_left_ == 0 || (!bytes_left_ && Peek(1).empty())) return {};
  const StringView start = Peek(sizeof(perf_event_header));
  const size_t size = SizeOfRecord(start);
  if (start.size() < sizeof(perf_event_header)) return Fail("it is cut short");
  if (size < sizeof(perf_event_header) || size > bytes_left_.value_or(size))
    return Fail("a record in it is damaged");
  const StringView record = Peek(size);
  if (record.size() < size) return Fail("it is cut short");
  Skip(size);
  return record;
}

// All the compressed records are one stream, so a record may begin in one and end in the next.
StringView RecordStream::NextUnpacked() {
  for (;;) {
    const StringView rest = StringView(unpacked_).substr(unpacked_position_);
    if (const size_t size = SizeOfRecord(rest);
        rest.size() >= sizeof(perf_event_header) && rest.size() >= size) {
      if (size < sizeof(perf_event_header)) return Fail("a compressed record in it is damaged");
      unpacked_position_ += size;
      return rest.substr(0, size);
    }
    if (!may_unpack_more_) return {};
    unpacked_.erase(0, std::exchange(unpacked_position_, 0));
    ZSTD_inBuffer input{packed_.data(), packed_.size(), packed_position_};
    const size_t before = unpacked_.size();
    unpacked_.resize(before + kBlockBytes);
    ZSTD_outBuffer output{unpacked_.data() + before, kBlockBytes, 0};
    const bool is_damaged =
        ZSTD_isError(ZSTD_decompressStream(decompressor_.get(), &output, &input)) != 0;
    unpacked_.resize(before + output.pos);
    packed_position_ = input.pos;
    may_unpack_more_ = input.pos < input.size || output.pos == output.size;
    if (is_damaged) return Fail("its compressed data is damaged");
    if (output.pos > allowance_)
      return Fail(
          absl::StrCat("it unpacks to more than ", kLargestPackingRatio, " times its size"));
    allowance_ -= output.pos;
  }
}

bool RecordStream::TakeOwnRecord(StringView record) {
  ByteReader reader(record);
  const uint32_t type = reader.Read<perf_event_header>().type;
  switch (type) {
    case kAttr: {
      const uint32_t size =
          ByteReader(record, reader.position() + sizeof(uint32_t)).Read<uint32_t>();
      const StringView attr = reader.Bytes(size != 0 ? size : PERF_ATTR_SIZE_VER0);
      if (reader.ok()) header_->AddEvent(attr, reader.Bytes(reader.remaining()));
      break;
    }
    // These two are followed by data that their size leaves out.
    case kTracingData:
      Skip(reader.Read<uint32_t>());
      break;
    case kHardwareTrace:
      had_trace_ = true;
      Skip(reader.Read<uint64_t>());
      break;
    case kBuildId:
      header_->AddBuildId(record);
      break;
    case kEventUpdate:
      header_->UpdateEvent(record);
      break;
    case kFeature: {
      const auto number = reader.Read<uint64_t>();
      header_->AddFeature(number, reader.Bytes(reader.remaining()));
      break;
    }
    case kCompressed:
    case kCompressedWithSize:
      if (!decompressor_) decompressor_.reset(ZSTD_createDCtx());
      packed_ = std::string(
          reader.Bytes(type == kCompressed ? reader.remaining() : reader.Read<uint64_t>()));
      packed_position_ = 0;
      may_unpack_more_ = true;
      allowance_ += packed_.size() * kLargestPackingRatio;
      break;
    default:
      break;
  }
  return type >= kAttr && type != kRecordFinishedRound;
}

StringView RecordStream::Next() {
  for (;;) {
    StringView record = NextUnpacked();
    if (record.empty() && !has_failed_) record = NextStored();
    if (record.empty() || !TakeOwnRecord(record)) return record;
  }
}

}  // namespace pmuagent

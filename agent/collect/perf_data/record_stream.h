// Takes a perf.data file or pipe apart: it fills in the header, unpacks what is compressed, and
// yields the kernel's records in the order in which they were written. It holds little at a time.
#pragma once

#include <zstd.h>

#include <memory>

#include "agent/base/fd.h"
#include "agent/collect/perf_data/header.h"

namespace pmuagent {

inline constexpr StringView kPerfDataMagic = "PERFILE2";
// perf writes this when it has emptied every CPU's ring once.
inline constexpr uint32_t kRecordFinishedRound = 68;

class RecordStream {
 public:
  // `start` has already been read from `file`. An error's message is the cause alone.
  static absl::StatusOr<RecordStream> Open(const Fd& file, std::string start, PerfHeader& header);

  // Empty at the end. It is valid until the next call.
  StringView Next();
  // Why the records ended early; empty if they did not.
  const std::string& damage() const { return damage_; }
  bool had_trace() const { return had_trace_; }

 private:
  RecordStream(const Fd& file, std::string start, PerfHeader& header)
      : file_(dup(file.get())), header_(&header), buffer_(std::move(start)) {}
  absl::Status ReadFileHeader();
  void ReadFeatures(uint64_t table_offset, StringView bitmap);
  // The next bytes, or fewer at the end.
  StringView Peek(size_t count);
  void Skip(uint64_t count);
  StringView NextStored();
  StringView NextUnpacked();
  // Returns whether the record was one of perf's own, which has now been dealt with.
  bool TakeOwnRecord(StringView record);
  StringView Fail(const std::string& damage);

  Fd file_;
  PerfHeader* header_;
  std::string buffer_;
  size_t position_ = 0;
  std::optional<uint64_t> bytes_left_;  // Of the data, if the header gives its size.
  std::string damage_;
  bool has_failed_ = false;
  bool had_trace_ = false;

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decompressor_{nullptr, ZSTD_freeDCtx};
  std::string packed_;
  size_t packed_position_ = 0;
  std::string unpacked_;
  size_t unpacked_position_ = 0;
  bool may_unpack_more_ = false;
  uint64_t allowance_ = 256 << 20;  // How much more may be unpacked.
};

}  // namespace pmuagent

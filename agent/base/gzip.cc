#include "agent/base/gzip.h"

#include <array>

#define ZLIB_CONST
#include <zlib.h>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>

namespace pmuagent {
namespace {

constexpr int kGzipWindowBits = 16 + MAX_WBITS;

z_stream Reading(StringView bytes) {
  return {.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
          .avail_in = static_cast<uInt>(bytes.size())};
}

// Appends what one call of `step` gives.
int Pump(z_stream& stream, int (*step)(z_streamp, int), int flush, std::string& output) {
  std::array<char, 65536> block;
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = block.size();
  const int result = step(&stream, flush);
  output.append(block.data(), block.size() - stream.avail_out);
  return result;
}

}  // namespace

bool IsGzipped(StringView bytes) { return absl::StartsWith(bytes, "\x1f\x8b"); }

std::string Gzip(StringView bytes) {
  z_stream stream = Reading(bytes);
  deflateInit2(&stream, 4, Z_DEFLATED, kGzipWindowBits, 8, Z_DEFAULT_STRATEGY);
  std::string output;
  while (Pump(stream, deflate, Z_FINISH, output) == Z_OK) {
  }
  deflateEnd(&stream);
  return output;
}

absl::StatusOr<std::string> Gunzip(StringView bytes, size_t most_bytes) {
  z_stream stream = Reading(bytes);
  inflateInit2(&stream, kGzipWindowBits);
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string output;
  for (;;) {
    const int result = Pump(stream, inflate, Z_NO_FLUSH, output);
    if (output.size() > most_bytes)
      return absl::OutOfRangeError(
          absl::StrCat("it unpacks to more than the limit of ", most_bytes >> 20, " MiB"));
    if (result == Z_BUF_ERROR) return UsageError("it is cut short");
    if (result != Z_OK && result != Z_STREAM_END) return UsageError("its gzip data is damaged");
    if (result != Z_STREAM_END) continue;
    if (stream.avail_in == 0) return output;
    inflateReset(&stream);
  }
}

}  // namespace pmuagent

#include "agent/base/gzip.h"

#include <libdeflate.h>

#include <array>
#include <memory>

#define ZLIB_CONST
#include <zlib.h>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>

namespace pmuagent {

bool IsGzipped(StringView bytes) { return absl::StartsWith(bytes, "\x1f\x8b"); }

std::string Gzip(StringView bytes, GzipEffort effort) {
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(static_cast<int>(effort)), libdeflate_free_compressor);
  const size_t room = libdeflate_gzip_compress_bound(compressor.get(), bytes.size());
  const auto output = std::make_unique_for_overwrite<char[]>(room);
  return {output.get(), libdeflate_gzip_compress(compressor.get(), bytes.data(), bytes.size(),
                                                 output.get(), room)};
}

bool InflateInto(StringView bytes, std::span<char> output) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
      decompressor(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  return libdeflate_zlib_decompress(decompressor.get(), bytes.data(), bytes.size(), output.data(),
                                    output.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

// libdeflate is faster, but must be told the size beforehand.
absl::StatusOr<std::string> Gunzip(StringView bytes,
                                   const std::function<size_t(StringView)>& limit_of) {
  constexpr int kGzipWindowBits = 16 + MAX_WBITS;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
                  .avail_in = static_cast<uInt>(bytes.size())};
  inflateInit2(&stream, kGzipWindowBits);
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string output;
  for (;;) {
    std::array<char, 65536> block;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    output.append(block.data(), block.size() - stream.avail_out);
    if (const size_t most_bytes = limit_of(output); output.size() > most_bytes)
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

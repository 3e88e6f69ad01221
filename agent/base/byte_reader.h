// Reads numbers and strings from a range of bytes, and never past its end.
#pragma once

#include <cstdint>
#include <cstring>

#include "agent/base/status.h"

namespace pmuagent {

// Reads little-endian data that nobody vouches for. A read past the end gives zeroes and clears
// ok() for good, so that a parser needs to check only once per record.
class ByteReader {
 public:
  explicit ByteReader(StringView bytes, uint64_t position = 0) : bytes_(bytes) { Seek(position); }

  bool ok() const { return ok_; }
  bool done() const { return position_ == bytes_.size(); }
  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }

  void Fail() {
    ok_ = false;
    position_ = bytes_.size();
  }

  void Seek(uint64_t position) {
    if (!ok_ || position > bytes_.size()) return Fail();
    position_ = position;
  }

  StringView Bytes(uint64_t count) {
    if (count > remaining()) {
      Fail();
      return {};
    }
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  template <typename T>
  T Read() {
    T value{};
    const StringView bytes = Bytes(sizeof(T));
    if (ok_) std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  StringView CString() {
    const StringView text = Bytes(bytes_.find('\0', position_) - position_);
    Bytes(1);
    return text;
  }

  uint64_t Uleb() {
    unsigned bits = 0;
    return Leb(bits);
  }

  int64_t Sleb() {
    unsigned bits = 0;
    uint64_t value = Leb(bits);
    if (bits < 64 && (value >> (bits - 1) & 1) != 0) value |= ~uint64_t{0} << bits;
    return static_cast<int64_t>(value);
  }

 private:
  uint64_t Leb(unsigned& bits) {
    uint64_t value = 0;
    while (bits < 64) {
      const auto byte = Read<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << bits;
      bits += 7;
      if (byte < 0x80) return value;
    }
    Fail();
    return 0;
  }

  StringView bytes_;
  size_t position_ = 0;
  bool ok_ = true;
};

}  // namespace pmuagent

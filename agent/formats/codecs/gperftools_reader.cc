#include "agent/formats/codecs/gperftools_reader.h"

#include <array>

#include "agent/base/byte_reader.h"
#include "agent/formats/codecs/address_profile.h"

namespace pmuagent {
namespace {

// The header's words are 0, 3, the kind, the period and 0. The kind is 1 for Java, and else 0.
template <typename Word>
bool HasHeader(StringView bytes) {
  const auto [zero, length, kind] = ByteReader(bytes).Read<std::array<Word, 3>>();
  return zero == 0 && length == 3 && kind <= 1;
}

template <typename Word>
absl::StatusOr<LoadedProfile> ReadWords(StringView bytes) {
  ByteReader reader(bytes);
  const auto header = reader.Read<std::array<Word, 5>>();
  const bool is_java = header[2] == 1;
  const uint64_t period_us = header[3];
  AddressProfile profile({{"samples", ""}, {"cpu", "ns"}});
  for (;;) {
    const uint64_t count = reader.Read<Word>();
    const uint64_t depth = reader.Read<Word>();
    if (depth > kMaxStackDepth || count > UINT32_MAX || period_us > 1'000'000)
      return UsageError("it is damaged");
    std::vector<uint64_t> addresses(depth);
    // A return address is just past its call. Java's frames are ids.
    for (size_t index = 0; index < depth; ++index)
      addresses[index] = reader.Read<Word>() - (index == 0 || is_java ? 0 : 1);
    if (!reader.ok()) return UsageError("it is cut short");
    if (count == 0 && depth == 1 && addresses.front() == 0)
      return std::move(profile).Finish(reader.Bytes(reader.remaining()));
    RETURN_IF_ERROR(profile.Add(addresses, {count, count * period_us * 1000}));
  }
}

}  // namespace

bool IsGperftoolsProfile(StringView bytes) {
  return HasHeader<uint64_t>(bytes) || HasHeader<uint32_t>(bytes);
}

absl::StatusOr<LoadedProfile> ReadGperftoolsProfile(StringView bytes) {
  return HasHeader<uint64_t>(bytes) ? ReadWords<uint64_t>(bytes) : ReadWords<uint32_t>(bytes);
}

}  // namespace pmuagent

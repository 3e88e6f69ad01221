// Packs values into bytes and back, for passing them between processes of this same program. Both
// ends of the sandbox use it. The bytes may come from a process that is not trusted, so unpacking
// checks every length. A struct with strings or vectors in it offers its fields through
// `Members()`.
#pragma once

#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace wire {

template <typename T>
concept HasMembers = requires(T value) {
  value.Members();
};

template <typename T>
void Put(const T& value, std::string& bytes) {
  if constexpr (HasMembers<T>) {
    std::apply([&](const auto&... member) { (Put(member, bytes), ...); },
               const_cast<T&>(value).Members());
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else {
    Put<uint64_t>(value.size(), bytes);
    if constexpr (std::is_arithmetic_v<typename T::value_type>) {
      bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(value[0]));
    } else {
      for (const auto& element : value) Put(element, bytes);
    }
  }
}

template <typename T>
void Get(ByteReader& reader, T& value) {
  if constexpr (HasMembers<T>) {
    std::apply([&](auto&... member) { (Get(reader, member), ...); }, value.Members());
  } else if constexpr (std::is_same_v<T, bool>) {
    value = reader.Read<uint8_t>() != 0;
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    value = reader.Read<T>();
  } else {
    const auto count = reader.Read<uint64_t>();
    if (count > reader.remaining()) return reader.Fail();
    if constexpr (std::is_arithmetic_v<typename T::value_type>) {
      const StringView elements = reader.Bytes(count * sizeof(value[0]));
      value.resize(elements.size() / sizeof(value[0]));
      elements.copy(reinterpret_cast<char*>(value.data()), elements.size());
    } else {
      while (value.size() < count && reader.ok()) Get(reader, value.emplace_back());
    }
  }
}

}  // namespace wire

template <typename T>
std::string Pack(const T& value) {
  std::string bytes;
  wire::Put(value, bytes);
  return bytes;
}

// Returns whether the bytes held exactly one such value.
template <typename T>
bool Unpack(StringView bytes, T& value) {
  ByteReader reader(bytes);
  wire::Get(reader, value);
  return reader.ok() && reader.done();
}

}  // namespace pmuagent

// Reads a protobuf message whose fields an enumeration names. Damage throws protozero's exceptions.
#pragma once

#include <array>
#include <cstdint>
#include <protozero/pbf_reader.hpp>

#include "agent/base/status.h"

namespace pmuagent::pprof {

// The fields of one message. Protobuf lets a repeated number be packed or not.
template <typename Field>
class Message {
 public:
  explicit Message(StringView bytes) : bytes_(bytes) {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      if (reader.tag() < numbers_.size() &&
          reader.wire_type() == protozero::pbf_wire_type::varint) {
        numbers_[reader.tag()] = reader.get_uint64();
        continue;
      }
      if (reader.tag() < numbers_.size()) has_other_type_ |= 1U << reader.tag();
      reader.skip();
    }
  }

  uint64_t Number(Field field) const {
    uint64_t last = numbers_[static_cast<size_t>(field)];
    if ((has_other_type_ >> static_cast<size_t>(field) & 1) != 0)
      ForEachNumber(field, [&](uint64_t number) { last = number; });
    return last;
  }

  void ForEachNumber(Field field, const auto& visit) const {
    for (protozero::pbf_reader reader(bytes_.data(), bytes_.size());
         reader.next(static_cast<uint32_t>(field));) {
      if (reader.wire_type() == protozero::pbf_wire_type::varint) {
        visit(reader.get_uint64());
        continue;
      }
      ExpectBytes(reader);
      for (const uint64_t number : reader.get_packed_uint64()) visit(number);
    }
  }

  void ForEach(Field field, const auto& visit) const {
    for (protozero::pbf_reader reader(bytes_.data(), bytes_.size());
         reader.next(static_cast<uint32_t>(field));) {
      ExpectBytes(reader);
      const protozero::data_view view = reader.get_view();
      visit(StringView(view.data(), view.size()));
    }
  }

 private:
  static void ExpectBytes(const protozero::pbf_reader& reader) {
    if (reader.wire_type() != protozero::pbf_wire_type::length_delimited)
      throw protozero::unknown_pbf_wire_type_exception();
  }

  StringView bytes_;
  std::array<uint64_t, 16> numbers_{};
  uint32_t has_other_type_ = 0;  // A bit for each field.
};

}  // namespace pmuagent::pprof

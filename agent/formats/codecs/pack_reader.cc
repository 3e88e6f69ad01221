#include "agent/formats/codecs/pack_reader.h"

#include <array>
#include <protozero/pbf_builder.hpp>
#include <span>
#include <stdexcept>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "agent/base/gzip.h"

namespace pmuagent {

// Makes one pprof file, with only the parts of the tables that it uses. It throws at damage.
class PackReader::Window {
 public:
  explicit Window(PackReader& pack) : pack_(pack), out_(bytes_) {}

  std::string Decode(protozero::data_view window) && {
    Unzip(window);
    while (!rest_[pack::kStrings].empty()) {
      const uint64_t size = Take(pack::kStrings);
      Require(size <= rest_[pack::kStrings].size() && Spend(sizeof(std::string)));
      pack_.strings_.emplace_back(rest_[pack::kStrings].substr(0, size));
      rest_[pack::kStrings].remove_prefix(size);
    }
    Extend(pack_.functions_, pack::kFunctions);
    Extend(pack_.locations_, pack::kLocations);
    Extend(pack_.label_sets_, pack::kLabelSets);
    pack_.callees_.resize(pack_.locations_.size() + 1);
    while (!rest_[pack::kHead].empty()) WriteHeadField();
    while (!rest_[pack::kLabels].empty()) WriteSample();
    for (uint32_t index = 0; index < locations_.size(); ++index) WriteLocation(index);
    for (uint32_t index = 0; index < functions_.size(); ++index) {
      pack::Row row = pack_.functions_.at(functions_[index]);
      row.insert(row.begin(), index + 1);
      WriteMessage<pprof::FunctionField>(out_, pprof::ProfileField::kFunction, row);
    }
    for (const std::string& text : strings_.all())
      out_.add_string(pprof::ProfileField::kString, text);
    return std::move(bytes_);
  }

 private:
  static void Require(bool holds) {
    if (!holds) throw std::out_of_range("a damaged pack");
  }

  bool Spend(size_t bytes) { return pack_.budget_.Spend(bytes).ok(); }

  void Unzip(protozero::data_view bytes) {
    protozero::pbf_message<pack::WindowField> window(bytes);
    for (size_t column = 0; column < pack::kColumns; ++column) {
      Require(window.next(pack::WindowField::kColumn, protozero::pbf_wire_type::length_delimited));
      const protozero::data_view zipped = window.get_view();
      absl::StatusOr<std::string> numbers = Gunzip({zipped.data(), zipped.size()}, kMaxFileBytes);
      Require(numbers.ok() && Spend(numbers->size()));
      rest_[column] = columns_[column] = *std::move(numbers);
    }
  }

  uint64_t Take(pack::Column column) {
    const char* next = rest_[column].data();
    const uint64_t number = protozero::decode_varint(&next, next + rest_[column].size());
    rest_[column].remove_prefix(next - rest_[column].data());
    return number;
  }

  void Extend(std::vector<pack::Row>& table, pack::Column column) {
    while (!rest_[column].empty()) {
      const uint64_t size = Take(column);
      Require(size <= rest_[column].size() && Spend(size * sizeof(uint64_t) + 64));
      pack::Row row = table.empty() ? pack::Row() : table.back();
      row.resize(size);
      for (uint64_t& number : row) number += protozero::decode_zigzag64(Take(column));
      row.shrink_to_fit();
      table.push_back(std::move(row));
    }
  }

  uint64_t StringIndex(uint64_t index) {
    if (strings_.size() == 0) strings_.Intern("");
    const auto [entry, is_new] = string_indexes_.try_emplace(index);
    if (is_new) entry->second = strings_.Intern(pack_.strings_.at(index));
    return entry->second;
  }

  template <typename Field, typename Parent>
  void WriteMessage(protozero::pbf_builder<Parent>& parent, Parent tag,
                    std::span<const uint64_t> row) {
    Require(row.size() <= static_cast<size_t>(pprof::MappingField::kHasInlinedCalls) &&
            bytes_.size() <= kMaxFileBytes);
    // A builder that stays empty would leave its message out.
    message_.clear();
    protozero::pbf_builder<Field> message(message_);
    for (size_t index = 0; index < row.size(); ++index) {
      const auto field = static_cast<Field>(index + 1);
      uint64_t number = row[index];
      if constexpr (requires { pack::IsString(field); }) {
        if (pack::IsString(field)) number = StringIndex(number);
      }
      if (number != 0) message.add_uint64(field, number);
    }
    parent.add_message(tag, message_);
  }

  pack::Row TakeHeadRow(auto last_field) {
    pack::Row row(static_cast<size_t>(last_field));
    for (uint64_t& number : row) number = Take(pack::kHead);
    return row;
  }

  void WriteHeadField() {
    using enum pprof::ProfileField;
    const auto tag = static_cast<pprof::ProfileField>(Take(pack::kHead));
    if (tag == kSampleType || tag == kPeriodType) {
      WriteMessage<pprof::ValueTypeField>(out_, tag, TakeHeadRow(pprof::ValueTypeField::kUnit));
      if (tag == kSampleType) ++values_per_sample_;
    } else if (tag == kMapping) {
      const pack::Row row = TakeHeadRow(pprof::MappingField::kHasInlinedCalls);
      WriteMessage<pprof::MappingField>(out_, tag, row);
      mappings_.try_emplace(Take(pack::kHead), row[0], row[1]);
    } else {
      Require(pack::IsString(tag) || tag == kTime || tag == kDuration || tag == kPeriod);
      const uint64_t number = Take(pack::kHead);
      out_.add_uint64(tag, pack::IsString(tag) ? StringIndex(number) : number);
    }
  }

  uint32_t TakeCallee(uint32_t caller) {
    std::vector<uint32_t>& callees = pack_.callees_.at(caller);
    const uint64_t rank = Take(pack::kCalleeRanks);
    return rank == 0 ? callees.emplace_back(Take(pack::kNewCallees)) : callees.at(rank - 1);
  }

  void WriteSample() {
    using enum pprof::SampleField;
    constexpr auto kLabelFields = static_cast<size_t>(pprof::LabelField::kUnit);
    const uint64_t dropped = Take(pack::kFramesDropped);
    Require(dropped <= stack_.size() && bytes_.size() <= kMaxFileBytes);
    stack_.resize(stack_.size() - dropped);
    for (uint64_t added = Take(pack::kFramesAdded); added > 0; --added) {
      Require(stack_.size() < kMaxStackDepth);
      const uint32_t caller = stack_.empty() ? pack::kRoot : locations_[stack_.back() - 1];
      stack_.push_back(locations_.Intern(TakeCallee(caller)) + 1);
    }
    protozero::pbf_builder<pprof::SampleField> sample(out_, pprof::ProfileField::kSample);
    const pack::Row& labels = pack_.label_sets_.at(Take(pack::kLabels));
    for (size_t first = 0; first + kLabelFields <= labels.size(); first += kLabelFields)
      WriteMessage<pprof::LabelField>(sample, kLabel, {&labels[first], kLabelFields});
    sample.add_packed_uint32(kLocation, stack_.rbegin(), stack_.rend());
    protozero::packed_field_uint64 values(sample, static_cast<uint32_t>(kValue));
    for (size_t type = 0; type < values_per_sample_; ++type)
      values.add_element(Take(pack::kValues));
  }

  void WriteLocation(uint32_t index) {
    using enum pprof::LocationField;
    const pack::Row& row = pack_.locations_.at(locations_[index] - 1);
    const auto [mapping, start] = mappings_.at(row.at(0));
    protozero::pbf_builder<pprof::LocationField> location(out_, pprof::ProfileField::kLocation);
    location.add_uint64(kId, index + 1);
    if (mapping != 0) location.add_uint64(kMapping, mapping);
    location.add_uint64(kAddress, start + row.at(1));
    for (size_t place = 2; place + 1 < row.size(); place += 2) {
      WriteMessage<pprof::LineField>(
          location, kLine,
          std::array<uint64_t, 2>{functions_.Intern(row[place]) + 1, row[place + 1]});
    }
  }

  PackReader& pack_;
  std::array<std::string, pack::kColumns> columns_;
  std::array<StringView, pack::kColumns> rest_;  // What has yet to be read of each.
  std::string bytes_;
  std::string message_;
  protozero::pbf_builder<pprof::ProfileField> out_;
  // From the pack's numbers to the file's.
  Interner<std::string> strings_;
  absl::flat_hash_map<uint64_t, uint32_t> string_indexes_;
  Interner<uint64_t> functions_;
  Interner<uint32_t> locations_;
  // A module's id and start. The first is for locations that have none.
  absl::flat_hash_map<uint64_t, std::pair<uint64_t, uint64_t>> mappings_ = {{0, {0, 0}}};
  std::vector<uint32_t> stack_;  // The last sample's, from the root.
  size_t values_per_sample_ = 0;
};

bool IsPack(StringView bytes) { return absl::StartsWith(bytes, pack::kMagic); }

absl::StatusOr<PackReader> PackReader::Open(StringView bytes) {
  absl::Status damaged = UsageError("it is not a pack of windows, or is cut short");
  if (!absl::ConsumePrefix(&bytes, pack::kMagic) || bytes.size() < pack::kVersion.size())
    return damaged;
  if (!absl::ConsumePrefix(&bytes, pack::kVersion))
    return absl::UnimplementedError("a later release has packed it; upgrade pmuagent");
  PackReader reader;
  reader.rest_ = {bytes.data(), bytes.size()};
  try {
    if (!reader.rest_.next(pack::PackField::kStarts, protozero::pbf_wire_type::length_delimited))
      return damaged;
    for (const uint64_t start_ns : reader.rest_.get_packed_uint64()) {
      if (reader.starts_.size() == pack::kMostWindows) return damaged;
      reader.starts_.push_back(start_ns);
    }
  } catch (const protozero::exception&) {
    return damaged;
  }
  if (reader.starts_.empty()) return damaged;
  return reader;
}

absl::StatusOr<std::string> PackReader::Next() {
  RETURN_IF_ERROR(damage_);
  try {
    if (rest_.next(pack::PackField::kWindow, protozero::pbf_wire_type::length_delimited))
      return Window(*this).Decode(rest_.get_view());
  } catch (const protozero::exception&) {  // Both are refused below.
  } catch (const std::out_of_range&) {
  }
  damage_ = budget_.Spend(0);
  damage_.Update(UsageError("its windows are damaged or cut short"));
  return damage_;
}

}  // namespace pmuagent

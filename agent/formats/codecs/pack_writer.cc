#include "agent/formats/codecs/pack_writer.h"

#include <algorithm>
#include <protozero/pbf_builder.hpp>
#include <protozero/pbf_message.hpp>
#include <stdexcept>

#include "agent/base/gzip.h"
#include "agent/base/packed_list.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

// Renumbers one pprof file by the pack's tables. It throws at anything that FormatPprof does not
// write.
class PackWriter::Window {
 public:
  explicit Window(PackWriter& pack) : pack_(pack) {}

  std::string Encode(StringView pprof) && {
    using pprof::ProfileField;
    const protozero::pbf_message<ProfileField> file(pprof.data(), pprof.size());
    for (auto field = file; field.next(ProfileField::kString);) AddString(BytesOf(field));
    for (auto field = file; field.next();) AddToHead(field);
    for (auto field = file; field.next(ProfileField::kFunction);) AddFunction(BytesOf(field));
    for (auto field = file; field.next(ProfileField::kLocation);) AddLocation(BytesOf(field));
    for (auto field = file; field.next(ProfileField::kSample);) AddSample(BytesOf(field));
    Require(!strings_.empty() && pack_.strings_[strings_.front()].empty());
    PutSamples();
    std::string bytes;
    protozero::pbf_builder<pack::WindowField> window(bytes);
    for (const std::string& column : columns_)
      window.add_bytes(pack::WindowField::kColumn, Gzip(column, GzipEffort::kSmall));
    return bytes;
  }

 private:
  struct Mapping {
    uint64_t module;
    uint64_t start;
  };

  struct Sample {
    PackedList stack;  // From the root.
    uint32_t labels;
    uint32_t first_value;
  };

  static void Require(bool holds) {
    if (!holds) throw std::out_of_range("not a window");
  }

  static protozero::data_view BytesOf(protozero::pbf_reader& field) {
    Require(field.wire_type() == protozero::pbf_wire_type::length_delimited);
    return field.get_view();
  }

  static uint64_t NumberOf(protozero::pbf_reader& field) {
    Require(field.wire_type() == protozero::pbf_wire_type::varint);
    return field.get_uint64();
  }

  // A message of numbers, by field. A field that it lacks is 0, as protobuf has it.
  template <typename Field>
  pack::Row RowOf(protozero::data_view bytes, Field last_field) const {
    pack::Row row(static_cast<size_t>(last_field));
    for (protozero::pbf_reader field(bytes); field.next();)
      row.at(field.tag() - 1) = NumberOf(field);
    if constexpr (requires { pack::IsString(last_field); }) {
      for (size_t index = 0; index < row.size(); ++index) {
        if (pack::IsString(static_cast<Field>(index + 1))) row[index] = strings_.at(row[index]);
      }
    }
    return row;
  }

  void Put(pack::Column column, uint64_t number) {
    protozero::add_varint_to_buffer(&columns_[column], number);
  }

  // A new row is stored as its differences from the one before, which are mostly small.
  uint32_t Intern(Table& table, pack::Column column, const pack::Row& row) {
    std::string key;
    for (const uint64_t number : row) protozero::add_varint_to_buffer(&key, number);
    const uint32_t count = table.rows.size();
    const uint32_t index = table.rows.Intern(std::move(key));
    if (index != count) return index;
    table.last.resize(row.size());
    Put(column, row.size());
    for (size_t place = 0; place < row.size(); ++place)
      Put(column, protozero::encode_zigzag64(static_cast<int64_t>(row[place] - table.last[place])));
    table.last = row;
    return index;
  }

  void AddString(protozero::data_view text) {
    const uint32_t count = pack_.strings_.size();
    if (strings_.emplace_back(pack_.strings_.Intern(text.to_string())) != count) return;
    Put(pack::kStrings, text.size());
    columns_[pack::kStrings].append(text.data(), text.size());
  }

  void AddToHead(protozero::pbf_message<pprof::ProfileField>& field) {
    using enum pprof::ProfileField;
    const pprof::ProfileField tag = field.tag();
    pack::Row row;
    if (tag == kSample || tag == kLocation || tag == kFunction || tag == kString)
      return field.skip();
    if (tag == kSampleType || tag == kPeriodType) {
      row = RowOf(BytesOf(field), pprof::ValueTypeField::kUnit);
      if (tag == kSampleType) ++values_per_sample_;
    } else if (tag == kMapping) {
      row = RowOf(BytesOf(field), pprof::MappingField::kHasInlinedCalls);
      row.push_back(AddMapping(row));
    } else if (pack::IsString(tag)) {
      row = {strings_.at(NumberOf(field))};
    } else {
      Require(tag == kTime || tag == kDuration || tag == kPeriod);
      row = {NumberOf(field)};
    }
    Put(pack::kHead, static_cast<uint64_t>(tag));
    for (const uint64_t number : row) Put(pack::kHead, number);
  }

  // Returns its module. That stays the same from window to window, unlike its id and its start.
  uint64_t AddMapping(const pack::Row& row) {
    using enum pprof::MappingField;
    const auto get = [&](pprof::MappingField field) { return row[static_cast<size_t>(field) - 1]; };
    Require(get(kId) == mappings_.size());
    const uint64_t module = pack_.modules_.Intern({get(kFile), get(kBuildId), get(kOffset)}) + 1;
    mappings_.push_back({module, get(kStart)});
    return module;
  }

  void AddFunction(protozero::data_view bytes) {
    pack::Row row = RowOf(bytes, pprof::FunctionField::kStartLine);
    Require(row.front() == functions_.size() + 1);
    row.erase(row.begin());
    functions_.push_back(Intern(pack_.functions_, pack::kFunctions, row));
  }

  void AddLocation(protozero::data_view bytes) {
    using enum pprof::LocationField;
    std::array<uint64_t, static_cast<size_t>(kAddress)> numbers{};
    pack::Row row(2);
    for (protozero::pbf_reader field(bytes); field.next();) {
      if (field.tag() != static_cast<uint32_t>(kLine)) {
        numbers.at(field.tag() - 1) = NumberOf(field);
        continue;
      }
      const pack::Row line = RowOf(BytesOf(field), pprof::LineField::kLine);
      row.insert(row.end(), {functions_.at(line[0] - 1), line[1]});
    }
    const auto [id, mapping, address] = numbers;
    row[0] = mappings_.at(mapping).module;
    row[1] = address - mappings_.at(mapping).start;
    Require(locations_.emplace(id, Intern(pack_.locations_, pack::kLocations, row) + 1).second);
  }

  void AddSample(protozero::data_view bytes) {
    using enum pprof::SampleField;
    const size_t first_value = values_.size();
    std::vector<uint32_t> stack;
    pack::Row labels;
    for (protozero::pbf_message<pprof::SampleField> field(bytes); field.next();) {
      if (field.tag() == kLabel) {
        for (const uint64_t number : RowOf(BytesOf(field), pprof::LabelField::kUnit))
          labels.push_back(number);
        continue;
      }
      Require(field.wire_type() == protozero::pbf_wire_type::length_delimited);
      if (field.tag() == kValue) {
        for (const uint64_t value : field.get_packed_uint64()) values_.push_back(value);
        continue;
      }
      Require(field.tag() == kLocation);
      for (const uint64_t id : field.get_packed_uint64()) stack.push_back(locations_.at(id));
    }
    Require(values_.size() == first_value + values_per_sample_ && stack.size() <= kMaxStackDepth);
    std::ranges::reverse(stack);
    samples_.push_back({stack, Intern(pack_.label_sets_, pack::kLabelSets, labels),
                        static_cast<uint32_t>(first_value)});
  }

  void PutFrame(uint32_t caller, uint32_t callee) {
    const auto [rank, is_new] = pack_.callee_ranks_.try_emplace({caller, callee});
    Put(pack::kCalleeRanks, rank->second);
    if (!is_new) return;
    rank->second = ++pack_.callee_counts_[caller];
    Put(pack::kNewCallees, callee);
  }

  void PutSamples() {
    std::ranges::stable_sort(samples_, [](const Sample& one, const Sample& other) {
      return std::ranges::lexicographical_compare(one.stack, other.stack);
    });
    pack_.callee_counts_.resize(pack_.locations_.rows.size() + 1);
    std::vector<uint32_t> last;
    for (const Sample& sample : samples_) {
      std::vector<uint32_t> stack = sample.stack.Unpack();
      const size_t shared = std::ranges::mismatch(stack, last).in1 - stack.begin();
      Put(pack::kFramesDropped, last.size() - shared);
      Put(pack::kFramesAdded, stack.size() - shared);
      for (size_t depth = shared; depth < stack.size(); ++depth)
        PutFrame(depth == 0 ? pack::kRoot : stack[depth - 1], stack[depth]);
      Put(pack::kLabels, sample.labels);
      for (size_t type = 0; type < values_per_sample_; ++type)
        Put(pack::kValues, values_[sample.first_value + type]);
      last = std::move(stack);
    }
  }

  PackWriter& pack_;
  std::array<std::string, pack::kColumns> columns_;
  // From the file's indexes and ids to the pack's.
  std::vector<uint32_t> strings_;
  std::vector<Mapping> mappings_ = {{0, 0}};  // The first is for locations that have none.
  std::vector<uint32_t> functions_;
  absl::flat_hash_map<uint64_t, uint32_t> locations_;
  std::vector<Sample> samples_;
  pack::Row values_;
  size_t values_per_sample_ = 0;
};

bool PackWriter::Add(uint64_t start_ns, StringView pprof) {
  try {
    protozero::pbf_builder<pack::PackField>(windows_).add_message(pack::PackField::kWindow,
                                                                  Window(*this).Encode(pprof));
  } catch (const protozero::exception&) {
    return false;
  } catch (const std::out_of_range&) {
    return false;
  }
  starts_.push_back(start_ns);
  return true;
}

std::string PackWriter::Finish() const {
  std::string bytes = absl::StrCat(pack::kMagic, pack::kVersion);
  protozero::pbf_builder<pack::PackField>(bytes).add_packed_uint64(pack::PackField::kStarts,
                                                                   starts_.begin(), starts_.end());
  return bytes + windows_;
}

}  // namespace pmuagent

#include "agent/formats/codecs/pprof_writer.h"

#include <map>
#include <numeric>
#include <protozero/pbf_builder.hpp>
#include <set>

#include <absl/container/inlined_vector.h>
#include <absl/strings/ascii.h>

#include "agent/base/gzip.h"
#include "agent/formats/codecs/pprof_comments.h"
#include "agent/formats/codecs/pprof_schema.h"
#include "agent/formats/codecs/stored_contexts.h"
#include "agent/profile/model/cuts.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace pprof {
namespace {

using protozero::pbf_builder;

// A larger profile is gzipped piece by piece, which readers of gzip take as one.
constexpr size_t kMostUnpackedBytes = 8 << 20;

// Pyroscope takes nothing but letters, digits and `_`.
std::string TypeName(StringView event) {
  std::string name;
  for (const char letter : event) {
    if (absl::ascii_isalnum(letter) || letter == '_') {
      name += letter;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? "event" : name;
}

uint32_t CommonestRootModule(const Profile& profile) {
  std::vector<size_t> roots(profile.modules.size());
  for (const Stack& stack : profile.stacks) {
    if (stack.complete() && !stack.locations.empty())
      ++roots[profile.locations[stack.locations.front()].module];
  }
  return std::max_element(roots.begin(), roots.end()) - roots.begin();
}

class Writer {
 public:
  Writer(const Profile& profile, bool is_bare)
      : profile_(profile), is_bare_(is_bare), program_(CommonestRootModule(profile)), out_(bytes_) {
    strings_.Intern("");
  }

  std::string Write(const ValueChoice& value, bool serves_go) && {
    WriteSampleTypes(value);
    if (serves_go) WriteTypeForGo();
    // pprof merges, and a server lists together, only files whose period types agree.
    WriteValueType(ProfileField::kPeriodType, "events", {});
    WriteSamples();
    WriteMappings();
    for (uint32_t index = 0; index < profile_.locations.size(); ++index) WriteLocation(index);
    for (const auto& [name, id] : markers_) WriteMarker(name, id);
    for (uint32_t index = 0; index < functions_.size(); ++index) {
      const auto [name, file, start_line] = functions_[index];
      pbf_builder<FunctionField> function(out_, ProfileField::kFunction);
      function.add_uint64(FunctionField::kId, index + 1);
      // With no system name, pprof leaves the name as it is.
      function.add_uint64(FunctionField::kName, name);
      function.add_uint64(FunctionField::kFile, file);
      if (start_line != 0) function.add_uint64(FunctionField::kStartLine, start_line);
    }
    out_.add_uint64(ProfileField::kTime, profile_.start_ns);
    out_.add_uint64(ProfileField::kDuration, profile_.duration_ns);
    for (std::string& comment :
         is_bare_ ? std::vector<std::string>() : WriteComments(profile_, columns_))
      out_.add_uint64(ProfileField::kComment, strings_.Intern(std::move(comment)));
    for (uint32_t index = 0; index < strings_.size(); ++index)
      out_.add_string(ProfileField::kString, strings_[index]);
    Flush();
    return std::move(file_);
  }

 private:
  void WriteValueType(ProfileField field, const std::string& type, const Event& event) {
    pbf_builder<ValueTypeField> message(out_, field);
    message.add_uint64(ValueTypeField::kType, strings_.Intern(type));
    message.add_uint64(ValueTypeField::kUnit, strings_.Intern(PprofUnitName(event)));
  }

  void WriteSampleTypes(const ValueChoice& value) {
    const std::map<EvselId, std::string> types = PprofTypeNames(profile_.events);
    for (const Event& event : profile_.events) {
      if (!event.IsColumn()) continue;
      const std::string& type = types.at(event.id);
      WriteValueType(ProfileField::kSampleType, type, event);

      if (value.ids.empty() ? columns_.empty() : value.ids.front() == event.id) {
        out_.add_uint64(ProfileField::kDefaultSampleType, strings_.Intern(type));
      }
      columns_.push_back({event.id, type});
    }
    out_.add_uint64(ProfileField::kPeriod, 1);  // Values are whole counts, not numbers of periods.
  }

  // Only samples of time say how hot a call is.
  void WriteTypeForGo() {
    if (std::ranges::count(columns_, kGoSampleType, &Column::type) != 0) return;
    for (const Column& column : columns_) {
      const Meaning meaning = profile_.FindEvent(column.id)->meaning;
      if (meaning != Meaning::kClock && meaning != Meaning::kCycles) continue;
      for_go_ = column.id;
      return WriteValueType(ProfileField::kSampleType, kGoSampleType, {});
    }
  }

  // The location of a frame that is not code. These follow the profile's own.
  uint64_t Marker(const char* name) {
    return markers_.try_emplace(name, profile_.locations.size() + markers_.size() + 1)
        .first->second;
  }

  void WriteSamples() {
    const auto row_of = [](const Sample& sample) {
      return std::tie(sample.task, sample.stack, sample.cpu, sample.context);
    };
    const std::vector<Sample>& samples = profile_.samples;
    std::vector<uint32_t> order(samples.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](uint32_t index) { return row_of(samples[index]); });
    std::vector<uint64_t> locations;
    std::string task_labels;
    for (auto next = order.begin(); next != order.end();) {
      const Sample& first = samples[*next];
      if (next == order.begin() || samples[next[-1]].task != first.task)
        task_labels = LabelsOf(profile_.tasks[first.task]);
      Columns weights;
      for (; next != order.end() && row_of(samples[*next]) == row_of(first); ++next)
        weights.Add(samples[*next].evsel, samples[*next].weight);
      const Stack& stack = profile_.stacks[first.stack];
      locations.clear();
      for (size_t depth = stack.locations.size(); depth-- > 0;)
        locations.push_back(stack.locations[depth] + 1);
      if (!stack.complete()) locations.push_back(Marker(kTruncated));
      if (locations.empty()) locations.push_back(Marker(kNoFrames));
      WriteSample(locations, weights, task_labels + LabelsOf(stack.cut, first.context), first.cpu);
    }
    Columns lost;
    for (const Event& event : profile_.events) {
      if (event.scaled_lost != 0) lost.Add(event.id, {event.scaled_lost, 0});
    }
    if (!lost.empty()) WriteSample({Marker(kLost)}, lost, {}, kUnknownCpu);
  }

  void AddLabel(pbf_builder<SampleField>& sample, const std::string& key, LabelField field,
                uint64_t value) {
    pbf_builder<LabelField> label(sample, SampleField::kLabel);
    label.add_uint64(LabelField::kKey, strings_.Intern(key));
    label.add_uint64(field, value);
    // pprof drops a 0 that has no unit.
    if (key == "cpu") label.add_uint64(LabelField::kUnit, strings_.Intern(key));
  }

  // The fields with which each of a task's samples begins.
  std::string LabelsOf(const Task& task) {
    std::string bytes;
    pbf_builder<SampleField> sample(bytes);
    if (!task.comm.empty()) AddLabel(sample, "comm", LabelField::kText, strings_.Intern(task.comm));
    if (!task.cgroup.empty())
      AddLabel(sample, "cgroup", LabelField::kText, strings_.Intern(task.cgroup));
    for (const auto& [name, text] : task.labels)
      AddLabel(sample, name, LabelField::kText, strings_.Intern(text));
    if (task.pid != 0) AddLabel(sample, "pid", LabelField::kNumber, task.pid);
    if (task.tid != 0) AddLabel(sample, "tid", LabelField::kNumber, task.tid);
    return bytes;
  }

  std::string LabelsOf(pa_cut_reason cut, uint32_t context) {
    std::string bytes;
    pbf_builder<SampleField> sample(bytes);
    if (cut != PA_WHOLE && cut != PA_CUT_UNKNOWN)
      AddLabel(sample, kCutLabel, LabelField::kText, strings_.Intern(std::string(CutName(cut))));
    if (context == kNoContext) return bytes;
    const uint64_t time_ns = profile_.contexts[context].time_ns;
    if (time_ns != 0) AddLabel(sample, kTimeLabel, LabelField::kNumber, time_ns);
    for (const auto& [name, text] : AttributesOf(profile_, profile_.contexts[context]))
      AddLabel(sample, absl::StrCat(kAttributeLabel, name), LabelField::kText,
               strings_.Intern(text));
    return bytes;
  }

  void WriteSample(const std::vector<uint64_t>& locations, const Columns& weights,
                   const std::string& task_labels, uint32_t cpu) {
    sample_ = task_labels;
    pbf_builder<SampleField> sample(sample_);
    if (cpu != kUnknownCpu) AddLabel(sample, "cpu", LabelField::kNumber, cpu);
    absl::InlinedVector<uint64_t, 8> values;
    for (Column& column : columns_) {
      const Weight weight = weights[column.id];
      column.sum += values.emplace_back(weight.value);
      if (weight.samples != 0)
        AddLabel(sample, absl::StrCat(kSamplesLabel, column.type), LabelField::kNumber,
                 weight.samples);
    }
    if (for_go_) values.push_back(weights[*for_go_].samples);
    sample.add_packed_uint64(SampleField::kLocation, locations.begin(), locations.end());
    sample.add_packed_uint64(SampleField::kValue, values.begin(), values.end());
    out_.add_message(ProfileField::kSample, sample_);
    if (bytes_.size() >= kMostUnpackedBytes) Flush();
  }

  void Flush() {
    file_ += is_bare_ ? bytes_ : Gzip(bytes_);
    bytes_.clear();
  }

  // pprof takes the first mapping for the program, so that and module 0 change places.
  uint32_t MappingIndex(uint32_t module) const {
    return module == program_ ? 0 : module == 0 ? program_ : module;
  }

  // A location stands for every process that ran the file, so each file gets a place of its own.
  void WriteMappings() {
    std::vector<uint64_t> last_offsets(profile_.modules.size());
    std::vector<bool> in_kernel(profile_.modules.size());
    std::vector<bool> lacks_names(profile_.modules.size());
    for (const Location& location : profile_.locations) {
      if (location.calls.front().function.empty()) lacks_names[location.module] = true;
      last_offsets[location.module] = std::max(last_offsets[location.module], location.address);
      in_kernel[location.module] = location.in_kernel;
    }
    biases_.resize(profile_.modules.size());
    for (uint32_t place = 0; place < profile_.modules.size(); ++place) {
      const uint32_t index = MappingIndex(place);
      const Module& module = profile_.modules[index];
      const bool is_file = module.path.starts_with('/') && !in_kernel[index];
      const bool is_named_later = is_bare_ && is_file && lacks_names[index];
      const uint64_t bias = biases_[index] =
          is_file && !is_named_later ? (place + uint64_t{1}) << 40 : 0;
      const uint64_t first_offset = in_kernel[index] ? kKernelStart : 0;
      pbf_builder<MappingField> mapping(out_, ProfileField::kMapping);
      mapping.add_uint64(MappingField::kId, place + 1);
      mapping.add_uint64(MappingField::kStart, bias + first_offset);
      mapping.add_uint64(MappingField::kLimit, in_kernel[index] ? UINT64_MAX
                                               : is_named_later ? kLimitOfSentMapping
                                                                : bias + last_offsets[index] + 1);
      mapping.add_uint64(MappingField::kOffset, first_offset);
      mapping.add_uint64(MappingField::kFile, strings_.Intern(module.path));
      mapping.add_uint64(MappingField::kBuildId, strings_.Intern(module.build_id));
      if (is_named_later) continue;
      // So that no reader looks for names in whatever file has this path on its machine.
      for (const auto flag : {MappingField::kHasFunctions, MappingField::kHasFiles,
                              MappingField::kHasLines, MappingField::kHasInlinedCalls})
        mapping.add_bool(flag, true);
    }
  }

  void WriteLine(pbf_builder<LocationField>& location, const std::string& function,
                 const Call& call) {
    pbf_builder<LineField> line(location, LocationField::kLine);
    line.add_uint64(LineField::kFunction,
                    functions_.Intern(
                        {strings_.Intern(function), strings_.Intern(call.file), call.start_line}) +
                        1);
    if (call.line != 0) line.add_uint64(LineField::kLine, call.line);
  }

  void WriteLocation(uint32_t index) {
    const Location& location = profile_.locations[index];
    pbf_builder<LocationField> message(out_, ProfileField::kLocation);
    message.add_uint64(LocationField::kId, index + 1);
    message.add_uint64(LocationField::kMapping, MappingIndex(location.module) + 1);
    message.add_uint64(LocationField::kAddress, biases_[location.module] + location.address);
    for (size_t depth = location.calls.size(); depth-- > 0;) {
      const Call& call = location.calls[depth];
      WriteLine(message, depth == 0 ? FunctionName(profile_, location) : NameOf(call), call);
    }
  }

  void WriteMarker(const std::string& name, uint64_t id) {
    pbf_builder<LocationField> message(out_, ProfileField::kLocation);
    message.add_uint64(LocationField::kId, id);
    WriteLine(message, name, {});
  }

  const Profile& profile_;
  const bool is_bare_;
  const uint32_t program_;
  std::string file_;
  std::string bytes_;  // What is not in the file yet.
  std::string sample_;
  pbf_builder<ProfileField> out_;
  Interner<std::string> strings_;
  Interner<std::array<uint32_t, 3>> functions_;  // A name, a file and a first line.
  std::optional<EvselId> for_go_;
  std::vector<Column> columns_;
  std::vector<uint64_t> biases_;  // From a module's offsets to addresses.
  std::map<std::string, uint64_t> markers_;
};

}  // namespace
}  // namespace pprof

std::map<EvselId, std::string> PprofTypeNames(const std::vector<Event>& events) {
  std::map<EvselId, std::string> types;
  std::set<std::string> used;
  for (const Event& event : events) {
    if (!event.IsColumn()) continue;
    std::string& type = types[event.id] = pprof::TypeName(event.name);
    for (int copy = 2; !used.insert(type).second; ++copy)
      type = absl::StrCat(pprof::TypeName(event.name), "_", copy);
  }
  return types;
}

std::string PprofUnitName(const Event& event) {
  if (event.unit.empty() || event.scale != 1) return "count";
  return event.unit == "ns" ? "nanoseconds" : pprof::TypeName(event.unit);
}

std::string FormatPprof(const Profile& profile, const View& view, bool serves_go) {
  return pprof::Writer(profile, false).Write(view.value, serves_go);
}

std::string EncodeBarePprof(const Profile& profile) {
  return pprof::Writer(profile, true).Write({}, false);
}

bool IsOfGoProgram(const Profile& profile) {
  std::vector<bool> is_go(profile.locations.size());
  for (size_t index = 0; index < is_go.size(); ++index)
    is_go[index] = profile.locations[index].calls.front().file.ends_with(".go");
  int64_t lead = 0;
  for (const Sample& sample : profile.samples) {
    const bool has_go = std::ranges::any_of(profile.stacks[sample.stack].locations,
                                            [&](uint32_t location) { return is_go[location]; });
    lead += has_go ? 1 : -1;
  }
  return lead > 0;
}

}  // namespace pmuagent

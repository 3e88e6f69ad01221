#include "agent/formats/codecs/otlp.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/codecs/stored_contexts.h"
#include "agent/profile/model/cuts.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace otlp {
namespace {

using protozero::pbf_writer;

// The fields' numbers, message by message.
enum : uint32_t { kResourceProfiles = 1, kDictionary };
enum : uint32_t { kMappings = 1, kLocations, kFunctions, kLinks, kStrings, kAttributes, kStacks };
enum : uint32_t { kResourceOrScope = 1, kChildren };
enum : uint32_t { kScopeName = 1, kScopeVersion };
enum : uint32_t { kKey = 1, kValue };
enum : uint32_t { kText = 1, kInteger = 3 };
enum : uint32_t { kSampleType = 1, kSamples, kTime, kDuration, kPeriodType, kPeriod, kProfileId };
enum : uint32_t { kType = 1, kUnit };
enum : uint32_t { kStack = 1, kSampleAttributes, kValues = 4, kTimes };
enum : uint32_t { kLimit = 2, kFileName = 4, kMappingAttributes };
enum : uint32_t { kMapping = 1, kAddress, kLines, kLocationAttributes };
enum : uint32_t { kFunction = 1, kLine };
enum : uint32_t { kName = 1, kSourceFile = 3, kStartLine };
constexpr uint32_t kOnlyField = 1;

std::string AttributeOfLabel(const std::string& label) {
  static const std::map<std::string, std::string> conventional = {
      {"container", "k8s.container.name"},
      {"container_id", "container.id"},
      {"cpu_model", "host.cpu.model.name"},
      {"host", "host.name"},
      {"image", "container.image.name"},
      {"namespace", "k8s.namespace.name"},
      {"pod", "k8s.pod.name"},
      {"pod_uid", "k8s.pod.uid"},
      {"service_name", "service.name"},
      {"version", "service.version"}};
  return conventional.contains(label) ? conventional.at(label) : label;
}

template <typename Fill>
std::string Encode(const Fill& fill) {
  std::string bytes;
  pbf_writer message(bytes);
  fill(message);
  return bytes;
}

std::string AnyValue(StringView text) {
  return Encode([&](pbf_writer& value) { value.add_string(kText, text.data(), text.size()); });
}

std::string AnyValue(uint64_t number) {
  return Encode([&](pbf_writer& value) { value.add_uint64(kInteger, number); });
}

class Writer {
 public:
  Writer(const Profile& window, StringView version)
      : window_(window),
        version_(version),
        types_(PprofTypeNames(window.events)),
        locations_(window.locations.size()),
        stacks_(window.stacks.size()) {
    // The first entry of each table is the empty one, which stands for none.
    for (uint32_t table = kMappings; table <= kStacks; ++table) tables_[table].Intern("");
  }

  std::string Write(const LabelSet& host_labels) && {
    LabelSet unattributed = host_labels;
    unattributed.emplace("service_name", "unattributed");
    std::map<LabelSet, std::map<EvselId, std::string>> samples;
    for (const Sample& sample : window_.samples) {
      const LabelSet& labels = window_.tasks[sample.task].labels;
      AddSample(StackIndex(sample.stack), SampleAttributes(sample), sample.weight.value,
                window_.ContextOf(sample).time_ns,
                samples[labels.empty() ? unattributed : labels][sample.evsel]);
    }
    for (const Event& event : window_.events) {
      if (event.scaled_lost != 0)
        AddSample(StackOf({Marker(kLost)}), {}, event.scaled_lost, 0,
                  samples[unattributed][event.id]);
    }
    return Encode([&](pbf_writer& request) {
      for (const auto& [labels, by_event] : samples) WriteResource(labels, by_event, request);
      pbf_writer dictionary(request, kDictionary);
      for (uint32_t table = kMappings; table <= kStacks; ++table) {
        for (uint32_t index = 0; index < tables_[table].size(); ++index)
          dictionary.add_message(table, tables_[table][index]);
      }
    });
  }

 private:
  template <typename Fill>
  uint32_t Entry(uint32_t table, const Fill& fill) {
    return tables_[table].Intern(Encode(fill));
  }

  uint32_t Text(const std::string& text) { return tables_[kStrings].Intern(text); }

  uint32_t Attribute(const std::string& key, const auto& value) {
    return Entry(kAttributes, [&](pbf_writer& attribute) {
      attribute.add_uint32(kKey, Text(key));
      attribute.add_message(kValue, AnyValue(value));
    });
  }

  uint32_t MappingIndex(const Module& module) {
    return Entry(kMappings, [&](pbf_writer& mapping) {
      mapping.add_uint64(kLimit, kLimitOfSentMapping);
      mapping.add_uint32(kFileName, Text(module.path));
      if (!module.build_id.empty())
        mapping.add_uint32(kMappingAttributes,
                           Attribute("process.executable.build_id.gnu", module.build_id));
    });
  }

  void AddLine(const Call& call, pbf_writer& location) {
    const uint32_t function = Entry(kFunctions, [&](pbf_writer& message) {
      message.add_uint32(kName, Text(NameOf(call)));
      message.add_uint32(kSourceFile, Text(call.file));
      message.add_uint32(kStartLine, call.start_line);
    });
    pbf_writer line(location, kLines);
    line.add_uint32(kFunction, function);
    line.add_uint32(kLine, call.line);
  }

  uint32_t Marker(const char* name) {
    return Entry(kLocations, [&](pbf_writer& location) { AddLine({name}, location); });
  }

  // An address is an offset in its file. Code with no name has no line, so that a back end names
  // it.
  uint32_t LocationIndex(uint32_t index) {
    if (locations_[index] != 0) return locations_[index];
    const Location& location = window_.locations[index];
    const Module& module = window_.modules[location.module];
    return locations_[index] = Entry(kLocations, [&](pbf_writer& message) {
             message.add_uint32(kMapping, MappingIndex(module));
             if (!location.in_kernel) message.add_uint64(kAddress, location.address);
             for (size_t depth = location.calls.size(); depth-- > 0;) {
               if (!location.calls[depth].function.empty()) AddLine(location.calls[depth], message);
             }
             message.add_uint32(
                 kLocationAttributes,
                 Attribute("profile.frame.type", location.in_kernel       ? "kernel"
                                                 : module.runtime.empty() ? "native"
                                                                          : module.runtime));
           });
  }

  uint32_t StackOf(const std::vector<uint32_t>& leaf_first) {
    return Entry(kStacks, [&](pbf_writer& stack) {
      stack.add_packed_uint32(kOnlyField, leaf_first.begin(), leaf_first.end());
    });
  }

  uint32_t StackIndex(uint32_t index) {
    if (stacks_[index] != 0) return stacks_[index];
    const Stack& stack = window_.stacks[index];
    std::vector<uint32_t> locations;
    for (size_t depth = stack.locations.size(); depth-- > 0;)
      locations.push_back(LocationIndex(stack.locations[depth]));
    if (!stack.complete()) locations.push_back(Marker(kTruncated));
    if (locations.empty()) locations.push_back(Marker(kNoFrames));
    return stacks_[index] = StackOf(locations);
  }

  std::vector<uint32_t> SampleAttributes(const Sample& sample) {
    const Task& task = window_.tasks[sample.task];
    std::vector<uint32_t> attributes = {Attribute("thread.name", task.comm)};
    if (task.pid != 0) attributes.push_back(Attribute("process.pid", task.pid));
    if (task.tid != 0) attributes.push_back(Attribute("thread.id", task.tid));
    if (!task.cgroup.empty()) attributes.push_back(Attribute("process.linux.cgroup", task.cgroup));
    if (sample.cpu != kUnknownCpu)
      attributes.push_back(Attribute("cpu.logical_number", sample.cpu));
    for (const auto& [name, text] : AttributesOf(window_, window_.ContextOf(sample)))
      attributes.push_back(Attribute("pmuagent." + name, text));
    return attributes;
  }

  static void AddSample(uint32_t stack, const std::vector<uint32_t>& attributes, uint64_t value,
                        uint64_t time_ns, std::string& profile) {
    pbf_writer fields(profile);
    pbf_writer sample(fields, kSamples);
    sample.add_uint32(kStack, stack);
    sample.add_packed_uint32(kSampleAttributes, attributes.begin(), attributes.end());
    sample.add_packed_uint64(kValues, &value, &value + 1);
    if (time_ns != 0) sample.add_packed_fixed64(kTimes, &time_ns, &time_ns + 1);
  }

  std::string ValueType(const std::string& type, const std::string& unit) {
    return Encode([&](pbf_writer& message) {
      message.add_uint32(kType, Text(type));
      message.add_uint32(kUnit, Text(unit));
    });
  }

  void WriteResource(LabelSet labels, const std::map<EvselId, std::string>& samples,
                     pbf_writer& request) {
    if (!window_.hosts.empty()) labels.emplace("cpu_model", window_.hosts.front().cpu_model);
    const std::string resource = Encode([&](pbf_writer& message) {
      for (const auto& [name, value] : labels) {
        pbf_writer attribute(message, kOnlyField);
        attribute.add_string(kKey, AttributeOfLabel(name));
        attribute.add_message(kValue, AnyValue(value));
      }
    });
    pbf_writer of_resource(request, kResourceProfiles);
    of_resource.add_message(kResourceOrScope, resource);
    pbf_writer of_scope(of_resource, kChildren);
    of_scope.add_message(kResourceOrScope, Encode([&](pbf_writer& scope) {
                           scope.add_string(kScopeName, "pmuagent");
                           scope.add_string(kScopeVersion, version_.data(), version_.size());
                         }));
    for (const auto& [id, encoded] : samples) {
      if (!types_.contains(id)) continue;
      const std::string& type = types_.at(id);
      const std::string unit = PprofUnitName(*window_.FindEvent(id));
      const std::array<uint64_t, 2> profile_id = {window_.start_ns,
                                                  std::hash<std::string>()(resource + type)};
      of_scope.add_message(
          kChildren, encoded + Encode([&](pbf_writer& profile) {
                       profile.add_message(kSampleType, ValueType(type, unit));
                       profile.add_fixed64(kTime, window_.start_ns);
                       profile.add_uint64(kDuration, window_.duration_ns);
                       profile.add_message(kPeriodType, ValueType("events", "count"));
                       profile.add_uint64(kPeriod, 1);
                       profile.add_bytes(kProfileId, reinterpret_cast<const char*>(&profile_id),
                                         sizeof(profile_id));
                     }));
    }
  }

  const Profile& window_;
  const StringView version_;
  const std::map<EvselId, std::string> types_;
  std::array<Interner<std::string>, kStacks + 1> tables_;  // Their entries are encoded.
  // These give the entry for each of the window's own, or 0 until there is one.
  std::vector<uint32_t> locations_;
  std::vector<uint32_t> stacks_;
};

}  // namespace
}  // namespace otlp

std::string EncodeOtlp(const Profile& window, const LabelSet& host_labels, StringView version) {
  return otlp::Writer(window, version).Write(host_labels);
}

std::string RejectionInOtlpReply(StringView reply) try {
  using protozero::pbf_wire_type;
  protozero::pbf_reader response(reply.data(), reply.size());
  if (!response.next(1, pbf_wire_type::length_delimited)) return "";
  const protozero::data_view partial = response.get_view();
  protozero::pbf_reader count(partial);
  protozero::pbf_reader message(partial);
  const uint64_t rejected = count.next(1, pbf_wire_type::varint) ? count.get_uint64() : 0;
  if (rejected == 0) return "";
  return absl::StrCat(
      rejected, " profiles were rejected: ",
      message.next(2, pbf_wire_type::length_delimited) ? message.get_string().substr(0, 300) : "");
} catch (const protozero::exception&) {
  return "";
}

}  // namespace pmuagent

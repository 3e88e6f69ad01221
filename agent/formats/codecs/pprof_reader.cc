#include "agent/formats/codecs/pprof_reader.h"

#include <algorithm>
#include <array>
#include <set>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/formats/codecs/pprof_description.h"
#include "agent/formats/codecs/pprof_schema.h"
#include "agent/formats/codecs/protobuf_message.h"
#include "agent/formats/codecs/stored_contexts.h"
#include "agent/formats/codecs/stored_names.h"
#include "agent/plan/events/planner.h"
#include "agent/profile/model/cuts.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace pprof {
namespace {

// The messages nest deeply and any word may be wrong, so inside this file a refusal is thrown.
struct Refusal {
  absl::Status cause;
};

void Check(absl::Status status) {
  if (!status.ok()) throw Refusal{std::move(status)};
}

constexpr char kIsADifference[] =
    "it has negative values, as a difference does; give the two profiles, one of them as --base";

// Most writers number things from 1, which needs no hashing.
template <typename T>
class ById {
 public:
  // Returns false if the id is taken. The later value then counts.
  bool Add(uint64_t id, const T& value) {
    if (id - 1 < in_order_.size()) {
      in_order_[id - 1] = value;
      return false;
    }
    if (id - 1 != in_order_.size() || !others_.empty())
      return others_.insert_or_assign(id, value).second;
    in_order_.push_back(value);
    return true;
  }

  const T& Get(uint64_t id, const char* kind) const {
    if (id - 1 < in_order_.size()) return in_order_[id - 1];
    const auto entry = others_.find(id);
    if (entry == others_.end())
      throw Refusal{UsageError("it refers to a ", kind, " that it does not have")};
    return entry->second;
  }

 private:
  std::vector<T> in_order_;
  absl::flat_hash_map<uint64_t, T> others_;
};

class Reader {
 public:
  Reader(StringView bytes, bool is_of_server)
      : file_(bytes), file_bytes_(bytes.size()), is_of_server_(is_of_server) {}

  LoadedProfile Read() && {
    constexpr size_t kMostGrowth = 64;
    budget_.RaiseTo(std::min(kMostGrowth * file_bytes_, 2 * MostBytesOfPprof()));
    file_.ForEach(ProfileField::kString, [&](StringView text) {
      Check(budget_.Spend(sizeof(text) * 4));
      strings_.push_back(text);
    });
    if (is_of_server_ && strings_.empty()) return {};
    if (strings_.empty() || !strings_.front().empty())
      throw Refusal{UsageError("it is not a profile, or is cut short")};
    is_printable_.resize(strings_.size());
    ReadDescription();
    file_.ForEach(ProfileField::kSampleType,
                  [&](StringView bytes) { ReadSampleType(Message<ValueTypeField>(bytes)); });
    file_.ForEach(ProfileField::kMapping,
                  [&](StringView bytes) { ReadMapping(Message<MappingField>(bytes)); });
    file_.ForEach(ProfileField::kFunction,
                  [&](StringView bytes) { ReadFunction(Message<FunctionField>(bytes)); });
    if (!description_ && !profile_.modules.empty())
      program_ = std::string(BaseName(profile_.modules.front().path));
    file_.ForEach(ProfileField::kLocation,
                  [&](StringView bytes) { ReadLocation(Message<LocationField>(bytes)); });
    file_.ForEach(ProfileField::kSample,
                  [&](StringView bytes) { ReadSample(Message<SampleField>(bytes)); });
    profile_.stacks = std::move(stacks_).TakeAll();
    profile_.tasks = std::move(tasks_).TakeAll();
    profile_.contexts = std::move(contexts_).TakeAll();
    DescribeAsForeign();
    const bool is_ours = description_.has_value();
    if (is_ours) ApplyDescription(*std::move(description_), profile_);
    LoadedProfile loaded{std::move(profile_)};
    for (const uint32_t module : unnamed_)
      loaded.unnamed.push_back({.module = module, .was_searched = is_ours});
    return loaded;
  }

 private:
  struct Mapping {
    uint32_t module;
    uint64_t bias;
    bool in_kernel;
  };

  struct KnownLocation {
    uint32_t index;
    uint32_t calls;
  };

  StringView Raw(uint64_t index) const {
    if (index >= strings_.size())
      throw Refusal{UsageError("it refers to a string that it does not have")};
    return strings_[index];
  }

  std::string Text(uint64_t index) {
    Check(budget_.Spend(Raw(index).size() + sizeof(std::string)));
    // A few names of files and functions make up most of the text, so each is checked once.
    if (is_printable_[index]) return std::string(Raw(index));
    std::string text = Printable(Raw(index));
    is_printable_[index] = text == Raw(index);
    return text;
  }

  void ReadDescription() {
    std::vector<StringView> comments;
    file_.ForEachNumber(ProfileField::kComment, [&](uint64_t index) {
      Check(budget_.Spend(16 * Raw(index).size() + 64));
      comments.push_back(Raw(index));
    });
    auto description = ReadComments(comments);
    Check(description.status());
    description_ = *std::move(description);
  }

  void ReadSampleType(const Message<ValueTypeField>& type) {
    if (profile_.events.size() == kMaxEvsels)
      throw Refusal{absl::OutOfRangeError(
          absl::StrCat("it has more than the limit of ", kMaxEvsels, " sample types"))};
    const std::string type_name = Text(type.Number(ValueTypeField::kType));
    std::string unit = Text(type.Number(ValueTypeField::kUnit));
    if (unit == "count") unit = "";
    if (unit == "nanoseconds") unit = "ns";
    const EvselId id = profile_.events.size();
    if (type_name == "samples" && unit.empty() && !description_) samples_column_ = id;
    std::string name = type_name;
    for (int copy = 2; !column_of_type_.try_emplace(name, id).second; ++copy)
      name = absl::StrCat(type_name, "#", copy);
    profile_.events.push_back(ForeignEvent(id, name, unit));
  }

  void ReadMapping(const Message<MappingField>& mapping) {
    const uint64_t start = mapping.Number(MappingField::kStart);
    mappings_.Add(mapping.Number(MappingField::kId),
                  {static_cast<uint32_t>(profile_.modules.size()),
                   start - mapping.Number(MappingField::kOffset), start >= kKernelStart});
    profile_.modules.push_back(ModuleFromStored(Text(mapping.Number(MappingField::kFile)),
                                                Text(mapping.Number(MappingField::kBuildId))));
    Check(budget_.Spend(sizeof(Module)));
  }

  void ReadFunction(const Message<FunctionField>& function) {
    const uint64_t name = function.Number(FunctionField::kName);
    functions_.Add(
        function.Number(FunctionField::kId),
        {name != 0 ? name : function.Number(FunctionField::kSystemName),
         function.Number(FunctionField::kFile), function.Number(FunctionField::kStartLine)});
    Check(budget_.Spend(64));
  }

  // We store `[file+0xSTART]` as the name of code that has none.
  void TakeBackMadeUpName(Location& location) const {
    const Call& call = location.calls.front();
    if (call.is_known_by_file() || !call.function.ends_with(']')) return;
    const std::string name = std::exchange(location.calls.front().function, "");
    uint64_t start = 0;
    if (absl::SimpleHexAtoi(StringView(name).substr(0, name.size() - 1).substr(name.rfind('+') + 1),
                            &start) &&
        start <= location.address) {
      location.offset_in_function = location.address - start;
    }
    if (FunctionName(profile_, location) == name) return;
    location.offset_in_function = 0;
    location.calls.front().function = name;
  }

  uint32_t MadeUpModule(std::optional<uint32_t>& index, const char* name) {
    if (!index) {
      index = profile_.modules.size();
      profile_.modules.push_back({name});
    }
    return *index;
  }

  void ReadLocation(const Message<LocationField>& message) {
    Check(budget_.Spend(2 * sizeof(Location) + sizeof(Call)));
    Location location{.address = message.Number(LocationField::kAddress)};
    message.ForEach(LocationField::kLine, [&](StringView bytes) {
      const Message<LineField> line(bytes);
      const auto [name, file, start_line] =
          functions_.Get(line.Number(LineField::kFunction), "function");
      location.calls.push_back({Text(name), Text(file),
                                static_cast<uint32_t>(line.Number(LineField::kLine)),
                                static_cast<uint32_t>(start_line)});
      SplitStoredName(location.calls.back());
    });
    std::reverse(location.calls.begin(), location.calls.end());
    const bool has_name = !location.calls.empty();
    if (!has_name) location.calls.emplace_back();
    if (const uint64_t id = message.Number(LocationField::kMapping); id != 0) {
      const Mapping& mapping = mappings_.Get(id, "mapping");
      location.module = mapping.module;
      location.address -= mapping.bias;
      location.in_kernel = mapping.in_kernel;
    } else if (StringView name = location.calls.front().function; ConsumeKernelSuffix(name)) {
      location.calls.front().function.resize(name.size());
      location.in_kernel = true;
      location.module = MadeUpModule(kernel_, kKernelModule);
    } else {
      location.module = MadeUpModule(unmapped_, "[unknown]");
    }
    if (description_ || is_of_server_) TakeBackMadeUpName(location);
    if (location.calls.front().function.empty()) unnamed_.insert(location.module);
    size_t name_bytes = has_name ? 0 : profile_.modules[location.module].path.size();
    for (const Call& call : location.calls)
      name_bytes += call.function.size() + call.file.size() + 8;
    Check(budget_.Spend(name_bytes + profile_.modules[location.module].path.size()));
    if (!locations_.Add(message.Number(LocationField::kId),
                        {static_cast<uint32_t>(profile_.locations.size()),
                         static_cast<uint32_t>(location.calls.size())}))
      throw Refusal{UsageError("two of its locations have the same id")};
    profile_.locations.push_back(std::move(location));
  }

  using StoredContext = std::pair<uint64_t, Attributes>;  // With its time.

  uint32_t ContextOf(StoredContext stored) {
    if (stored == StoredContext()) return kNoContext;
    auto context = context_reader_.Read(stored.first, std::move(stored.second));
    Check(context.status());
    return contexts_.Intern(*std::move(context));
  }

  // Removes a stack's root if it is that marker.
  bool TakeMarker(std::vector<uint32_t>& locations, const char* marker) const {
    if (!description_ || locations.empty()) return false;
    const Location& root = profile_.locations[locations.back()];
    if (root.module != unmapped_ || root.calls.front().function != marker) return false;
    locations.pop_back();
    return true;
  }

  // Returns whether the label gives a cut's reason, a time or an attribute.
  bool ReadOwnLabel(const Message<LabelField>& label, Stack& stack, StoredContext& context) {
    const uint64_t key = label.Number(LabelField::kKey);
    if (Raw(key) == kCutLabel) {
      if (!stack.complete()) stack.cut = CutNamed(Raw(label.Number(LabelField::kText)));
    } else if (Raw(key) == kTimeLabel) {
      context.first = label.Number(LabelField::kNumber);
      Check(budget_.Spend(2 * sizeof(SampleContext)));
    } else if (absl::StartsWith(Raw(key), kAttributeLabel)) {
      context.second[Text(key).substr(kAttributeLabel.size())] =
          Text(label.Number(LabelField::kText));
    } else {
      return false;
    }
    return true;
  }

  // Other tools may write a number as text.
  std::optional<uint64_t> NumberIn(const Message<LabelField>& label) const {
    const uint64_t text = label.Number(LabelField::kText);
    uint64_t number = label.Number(LabelField::kNumber);
    if (text != 0 && (description_ || !absl::SimpleAtoi(Raw(text).substr(0, 20), &number)))
      return std::nullopt;
    return number;
  }

  // Returns whether the label gives the CPU or a number of samples.
  bool ReadNumberLabel(const Message<LabelField>& label, uint32_t& cpu,
                       std::vector<Weight>& weights) {
    StringView key = Raw(label.Number(LabelField::kKey));
    const std::optional<uint64_t> number = NumberIn(label);
    if (!number) return false;
    if (key == "cpu") cpu = *number;
    if (!absl::ConsumePrefix(&key, kSamplesLabel)) return key == "cpu";
    Check(budget_.Spend(key.size()));
    const auto column = column_of_type_.find(key);
    if (column != column_of_type_.end()) weights[column->second].samples = *number;
    return true;
  }

  // The samples of one task mostly stand together.
  uint32_t TaskOf(std::vector<StringView> labels) {
    if (tasks_.size() != 0 && labels == last_task_labels_) return last_task_;
    Check(budget_.Spend(program_.size()));
    Task task{.comm = program_};
    for (const StringView bytes : labels) {
      const Message<LabelField> label(bytes);
      const uint64_t key = label.Number(LabelField::kKey);
      const uint64_t text = label.Number(LabelField::kText);
      if (Raw(key) == "comm") {
        task.comm = Text(text);
      } else if (Raw(key) == "cgroup") {
        task.cgroup = Text(text);
      } else if (const std::optional<uint64_t> number = NumberIn(label)) {
        if (Raw(key) == "pid") task.pid = *number;
        if (Raw(key) == "tid") task.tid = *number;
      } else if (description_) {
        task.labels[Text(key)] = Text(text);
      }
    }
    task.is_profiler = task.comm == kProfiler && task.pid == 0;
    last_task_labels_ = std::move(labels);
    return last_task_ = tasks_.Intern(std::move(task));
  }

  void ReadSample(const Message<SampleField>& sample) {
    constexpr size_t kUsualDepth = 128;
    std::vector<Weight> weights;
    std::vector<uint32_t> locations;
    locations.reserve(kUsualDepth);
    sample.ForEachNumber(SampleField::kValue, [&](uint64_t value) {
      if (value > INT64_MAX && description_)
        throw Refusal{absl::UnimplementedError(kIsADifference)};
      if (weights.size() <= profile_.events.size()) weights.push_back({value});
    });
    if (weights.size() != profile_.events.size())
      throw Refusal{UsageError("a sample has not one value for each type")};
    size_t depth = 0;
    sample.ForEachNumber(SampleField::kLocation, [&](uint64_t id) {
      const KnownLocation& location = locations_.Get(id, "location");
      locations.push_back(location.index);
      depth += location.calls;
      if (depth > kMaxStackDepth)
        throw Refusal{absl::OutOfRangeError(
            absl::StrCat("a stack is deeper than the limit of ", kMaxStackDepth, " frames"))};
    });
    Check(budget_.Spend(depth * sizeof(uint32_t) + weights.size() * sizeof(Sample) + 64));
    if (TakeMarker(locations, kLost)) {
      for (Event& event : profile_.events)
        event.scaled_lost =
            std::min<uint64_t>(event.scaled_lost + weights[event.id].value, uint64_t{1} << 63);
      return;
    }
    const pa_cut_reason cut = TakeMarker(locations, kTruncated) ? PA_CUT_UNKNOWN : PA_WHOLE;
    TakeMarker(locations, kNoFrames);
    std::reverse(locations.begin(), locations.end());
    Stack stack{locations, cut};

    uint32_t cpu = kUnknownCpu;
    if (samples_column_) {
      for (Weight& weight : weights) weight.samples = weights[*samples_column_].value;
    }
    StoredContext context;
    std::vector<StringView> task_labels;
    sample.ForEach(SampleField::kLabel, [&](StringView bytes) {
      const Message<LabelField> label(bytes);
      if (!ReadOwnLabel(label, stack, context) && !ReadNumberLabel(label, cpu, weights))
        task_labels.push_back(bytes);
    });
    const uint32_t context_index = ContextOf(std::move(context));
    const uint32_t task_index = TaskOf(std::move(task_labels));
    const uint32_t stack_index = stacks_.Intern(std::move(stack));
    for (EvselId id = 0; id < weights.size(); ++id) {
      if (weights[id].value == 0) continue;
      Sample added{task_index, stack_index, cpu, id, weights[id], context_index};
      if (added.weight.value > INT64_MAX) {
        added.weight.value = -added.weight.value;
        decreases_[id].push_back(added);
      } else {
        profile_.samples.push_back(added);
      }
    }
  }

  void DescribeAsForeign() {
    if (profile_.events.empty() && !description_ && !is_of_server_)
      throw Refusal{UsageError("it has no sample types")};
    profile_.start_ns = file_.Number(ProfileField::kTime);
    profile_.duration_ns = file_.Number(ProfileField::kDuration);
    profile_.end_ns = profile_.start_ns + profile_.duration_ns;
    profile_.target.description = program_.empty() ? "an unnamed program" : program_;
    const auto preferred =
        column_of_type_.find(Text(file_.Number(ProfileField::kDefaultSampleType)));
    if (preferred != column_of_type_.end()) {
      profile_.preferred_event = preferred->first;
    } else if (!profile_.events.empty()) {
      profile_.preferred_event = profile_.events.back().name;
    }
    SplitByDirection();
    Check(TotalForeignEvents(profile_));
  }

  // Go's profiles of a stretch of time have how much `inuse` has changed. Counts cannot be
  // negative, so such a type becomes two events.
  void SplitByDirection() {
    if (decreases_.empty()) return;
    if (decreases_.size() == profile_.events.size())
      throw Refusal{absl::UnimplementedError(kIsADifference)};
    for (auto& [id, samples] : decreases_) {
      const Event both = profile_.events[id];
      const EvselId decrease = profile_.events.size();
      profile_.events[id] = ForeignEvent(id, both.name + "_increase", both.unit);
      profile_.events.push_back(ForeignEvent(decrease, both.name + "_decrease", both.unit));
      if (profile_.preferred_event == both.name) profile_.preferred_event += "_increase";
      for (Sample& sample : samples) sample.evsel = decrease;
      profile_.samples.insert(profile_.samples.end(), samples.begin(), samples.end());
    }
  }

  const Message<ProfileField> file_;
  const size_t file_bytes_;
  const bool is_of_server_;
  LoadBudget budget_;
  std::vector<StringView> strings_;
  std::vector<bool> is_printable_;
  std::optional<Description> description_;
  absl::flat_hash_map<std::string, EvselId> column_of_type_;
  std::optional<EvselId> samples_column_;
  ById<Mapping> mappings_;
  ById<std::array<uint64_t, 3>> functions_;  // A name, a file and a first line.
  ById<KnownLocation> locations_;
  std::map<EvselId, std::vector<Sample>> decreases_;
  std::optional<uint32_t> unmapped_;
  std::optional<uint32_t> kernel_;
  std::set<uint32_t> unnamed_;
  std::string program_;  // Stands in for a comm.
  std::vector<StringView> last_task_labels_;
  uint32_t last_task_ = 0;
  Interner<Stack> stacks_;
  Interner<Task> tasks_;
  Interner<SampleContext> contexts_;
  Profile profile_;
  ContextReader context_reader_{profile_, stacks_, budget_};
};

absl::StatusOr<LoadedProfile> Read(StringView bytes, bool is_of_server) {
  try {
    return Reader(bytes, is_of_server).Read();
  } catch (const Refusal& refusal) {
    return refusal.cause;
  } catch (const protozero::exception&) {
    return UsageError("it is damaged or cut short, or is not a profile");
  }
}

}  // namespace
}  // namespace pprof

absl::StatusOr<LoadedProfile> ReadPprof(StringView bytes) { return pprof::Read(bytes, false); }

absl::StatusOr<LoadedProfile> ReadPprofOfServer(StringView bytes) {
  return pprof::Read(bytes, true);
}

}  // namespace pmuagent

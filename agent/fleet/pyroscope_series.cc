#include "agent/fleet/pyroscope_series.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <span>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/gzip.h"
#include "agent/base/text.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/plan/events/generic_events.h"
#include "agent/profile/model/merge.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {
namespace {

constexpr char kTaskModule[] = "[task]";
// The server erases the addresses by which a reader tells the kernel's frames.
constexpr char kKernelFile[] = "[kernel]";

// The server would make series of labels, so a sample's comm becomes its first frame instead.
std::map<LabelSet, std::vector<Sample>> TakeSamplesBySeries(Profile& window) {
  for (Location& location : window.locations) {
    if (location.in_kernel) location.calls.front().file = kKernelFile;
  }
  const auto module = static_cast<uint32_t>(window.modules.size());
  window.modules.push_back({kTaskModule});
  std::map<std::string, uint32_t> frames;
  const auto frame_called = [&](const std::string& name) {
    const auto [entry, added] = frames.try_emplace(name, window.locations.size());
    if (added)
      window.locations.push_back({.module = module, .address = frames.size(), .calls = {{name}}});
    return entry->second;
  };
  Interner<Stack> stacks;
  std::map<LabelSet, std::map<std::pair<uint32_t, EvselId>, Weight>> sums;
  for (const Sample& sample : window.samples) {
    const Task& task = window.tasks[sample.task];
    const Stack& stack = window.stacks[sample.stack];
    std::vector<uint32_t> rooted{frame_called(task.comm.empty() ? kUnnamed : task.comm)};
    if (!stack.complete()) rooted.push_back(frame_called(kTruncated));
    rooted.insert(rooted.end(), stack.locations.begin(), stack.locations.end());
    sums[task.labels][{stacks.Intern({rooted, PA_WHOLE}), sample.evsel}] += sample.weight;
  }
  for (Event& event : window.events) {
    if (event.scaled_lost != 0)
      sums[{}][{stacks.Intern({{frame_called(kLost)}, PA_WHOLE}), event.id}].value =
          std::exchange(event.scaled_lost, 0);
  }
  if (sums.empty()) sums[{}];
  window.stacks = std::move(stacks).TakeAll();
  window.tasks = {Task{}};
  window.exact.reset();
  std::map<LabelSet, std::vector<Sample>> series;
  for (const auto& [labels, weights] : sums) {
    std::vector<Sample>& samples = series[labels];
    for (const auto& [key, weight] : weights)
      samples.push_back({0, key.first, kUnknownCpu, key.second, {weight.value}});
  }
  return series;
}

std::string EncodePush(const LabelSet& labels, const std::string& profile, uint64_t time_ns) {
  constexpr uint32_t kSeries = 1, kLabel = 1, kSample = 2, kName = 1, kValue = 2, kRawProfile = 1,
                     kId = 2;
  std::string bytes;
  protozero::pbf_writer series(bytes);
  for (const auto& [name, value] : labels) {
    protozero::pbf_writer label(series, kLabel);
    label.add_string(kName, name);
    label.add_string(kValue, value);
  }
  std::string sample_bytes;
  protozero::pbf_writer sample(sample_bytes);
  sample.add_bytes(kRawProfile, Gzip(profile));
  // A UUID that a second attempt repeats.
  const uint64_t hash =
      std::hash<std::string>()(absl::StrJoin(labels, ",", absl::PairFormatter("=")));
  sample.add_string(
      kId, absl::StrFormat("%08x-%04x-8%03x-8%03x-%012x", time_ns >> 32, time_ns >> 16 & 0xffff,
                           time_ns >> 4 & 0xfff, hash >> 52, hash & 0xffffffffffff));
  series.add_message(kSample, sample_bytes);
  std::string request;
  protozero::pbf_writer(request).add_message(kSeries, bytes);
  return request;
}

Meaning MeaningOfName(StringView name) {
  const GenericEvent event = FindGenericEvent(name).value_or(GenericEvent{.type = PERF_TYPE_RAW});
  const bool is_clock =
      event.type == PERF_TYPE_SOFTWARE && event.config <= PERF_COUNT_SW_TASK_CLOCK;
  return is_clock ? Meaning::kClock : MeaningOf(event.type, event.config, name);
}

// A name may have commas, as in `cpu/event=1,umask=2/`, but it has no spaces.
std::string LabelOfEvents(const std::vector<Event>& events) {
  constexpr size_t kMostBytes = 2000;
  std::map<uint32_t, std::vector<std::string>> groups;
  for (const Event& event : events) {
    if (event.IsColumn()) groups[event.group].push_back(event.name);
  }
  const std::string label = absl::StrJoin(groups, " ", [](std::string* text, const auto& group) {
    absl::StrAppend(text, "{", absl::StrJoin(group.second, " "), "}");
  });
  return label.size() <= kMostBytes ? label : "";
}

}  // namespace

WindowSeries::WindowSeries(Profile window, const LabelSet& host_labels, const PushLimits& limits)
    : window_(std::move(window)),
      host_labels_(host_labels),
      limits_(limits),
      series_(TakeSamplesBySeries(window_)) {}

LabelSet WindowSeries::WithCommonLabels(LabelSet labels) const {
  labels["__name__"] = kProfileName;
  labels[kEventsLabel] = LabelOfEvents(window_.events);
  if (!window_.hosts.empty()) labels.emplace("cpu_model", window_.hosts.front().cpu_model);
  std::erase_if(labels, [](const auto& label) { return label.second.empty(); });
  return labels;
}

LabelSet WindowSeries::OverflowLabels() const {
  LabelSet labels = host_labels_;
  labels.insert({{"service_name", "other"}, {"overflow", "true"}});
  return WithCommonLabels(labels);
}

void WindowSeries::AddParts(const LabelSet& labels, std::span<const Sample> samples,
                            uint64_t& time_ns, std::vector<PushRequest>& requests) {
  window_.samples.assign(samples.begin(), samples.end());
  Merger only_what_is_used;
  only_what_is_used.Add(window_).IgnoreError();
  Profile part = std::move(only_what_is_used).Finish();
  part.start_ns = time_ns;
  const std::string bytes =
      part.stacks.size() <= limits_.samples_per_profile ? EncodeBarePprof(part) : "";
  if (samples.size() > 1 && (bytes.empty() || bytes.size() > limits_.bytes_per_profile)) {
    AddParts(labels, samples.first(samples.size() / 2), time_ns, requests);
    AddParts(labels, samples.subspan(samples.size() / 2), time_ns, requests);
    return;
  }
  requests.push_back({labels, time_ns, EncodePush(labels, bytes, time_ns), window_.samples});
  // A series has one profile for each millisecond, and a lookup spans two.
  time_ns += 2 * kNsPerMs;
}

std::vector<PushRequest> WindowSeries::Requests() {
  std::vector<PushRequest> requests;
  for (const auto& [of_tasks, samples] : series_) {
    LabelSet labels = of_tasks.empty() ? host_labels_ : of_tasks;
    labels.emplace("service_name", "unattributed");
    uint64_t time_ns = window_.start_ns;
    AddParts(WithCommonLabels(labels), samples, time_ns, requests);
  }
  return requests;
}

// Its time is apart from that of the parts which --max-series has put into the same series.
std::vector<PushRequest> WindowSeries::Overflow(const std::vector<Sample>& samples) {
  std::vector<PushRequest> requests;
  uint64_t time_ns = window_.start_ns + window_.duration_ns / 2;
  AddParts(OverflowLabels(), samples, time_ns, requests);
  return requests;
}

// The server drops a profile that has no count at all, before it looks at its series.
PushRequest WindowSeries::Reservation() const {
  Profile profile{.start_ns = window_.start_ns,
                  .events = window_.events,
                  .modules = {{kTaskModule}},
                  .locations = {{.calls = {{kReservationType}}}},
                  .stacks = {{std::vector<uint32_t>{0}, PA_WHOLE}},
                  .tasks = {{}}};
  EvselId id = 0;
  for (const Event& event : profile.events) id = std::max(id, event.id + 1);
  profile.events.push_back(ForeignEvent(id, kReservationType, ""));
  profile.samples = {{0, 0, kUnknownCpu, id, {1}}};
  const LabelSet labels = OverflowLabels();
  return {labels, profile.start_ns,
          EncodePush(labels, EncodeBarePprof(profile), profile.start_ns + kNsPerMs)};
}

std::string WindowSeries::ProfileTypeOf(const PushRequest& request) const {
  if (request.samples.empty()) return "";
  const Event& event = *window_.FindEvent(request.samples.front().evsel);
  return absl::StrCat(kProfileName, ":", PprofTypeNames(window_.events)[event.id], ":",
                      PprofUnitName(event), ":events:count");
}

void RestoreTasks(Profile& profile, const LabelSet& labels) {
  for (Location& location : profile.locations) {
    std::string& file = location.calls.front().file;
    location.in_kernel =
        file == kKernelFile || profile.modules[location.module].path == kKernelModule;
    if (location.in_kernel) file.clear();
  }
  Interner<Task> tasks;
  std::vector<uint32_t> task_of_stack;
  for (Stack& stack : profile.stacks) {
    std::vector<uint32_t> locations(stack.locations.begin(), stack.locations.end());
    std::vector<std::string> roots;
    for (const uint32_t index : locations) {
      const Location& location = profile.locations[index];
      if (profile.modules[location.module].path != kTaskModule) break;
      roots.push_back(NameOf(location.calls.front()));
    }
    locations.erase(locations.begin(), locations.begin() + std::ssize(roots));
    stack = {locations, roots.size() == 1 ? PA_WHOLE : PA_CUT_UNKNOWN};
    const std::string comm = roots.empty() ? kUnnamed : roots.front();
    task_of_stack.push_back(
        tasks.Intern({.comm = comm, .labels = labels, .is_profiler = comm == kProfiler}));
  }
  profile.tasks = std::move(tasks).TakeAll();
  for (Sample& sample : profile.samples) sample.task = task_of_stack[sample.stack];
  std::erase_if(profile.samples, [&](const Sample& sample) {
    const bool is_lost =
        profile.tasks[sample.task].comm == kLost && profile.stacks[sample.stack].locations.empty();
    if (is_lost) profile.events[sample.evsel].scaled_lost += sample.weight.value;
    return is_lost;
  });
}

std::vector<Event> EventsOfLabel(StringView value) {
  std::vector<Event> events;
  uint32_t group = 0;
  std::map<StringView, EvselId> origins;
  for (StringView name : absl::StrSplit(value, ' ', absl::SkipEmpty())) {
    absl::ConsumePrefix(&name, "{");
    const bool ends_group = absl::ConsumeSuffix(&name, "}");
    Event& event = events.emplace_back(ForeignEvent(events.size(), Printable(name), ""));
    event.group = ends_group ? group++ : group;
    // On a hybrid CPU, `cpu_core/cycles/u` and `cpu_atom/cycles/u` are one event as it was typed.
    const StringView without_pmu = name.substr(name.find('/') + 1);
    event.origin = origins.try_emplace(without_pmu, event.id).first->second;
    event.meaning = MeaningOfName(without_pmu.substr(0, without_pmu.find_first_of(":/#")));
  }
  return events;
}

}  // namespace pmuagent

#include "agent/fleet/push_requests.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <span>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/base/gzip.h"
#include "agent/codecs/pprof_writer.h"
#include "agent/profile/merge.h"
#include "agent/profile/names.h"

namespace pmuagent {
namespace {

constexpr char kProfileName[] = "pmu";

// The server would make series of labels, so a sample's comm becomes its first frame instead.
std::map<LabelSet, std::vector<Sample>> TakeSamplesBySeries(Profile& window) {
  const auto module = static_cast<uint32_t>(window.modules.size());
  window.modules.push_back({"[task]"});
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

class RequestBuilder {
 public:
  RequestBuilder(Profile& window, const PushLimits& limits) : window_(window), limits_(limits) {}

  void AddSeries(const LabelSet& labels, std::span<const Sample> samples) {
    part_ = 0;
    AddPart(labels, samples);
  }

  std::vector<std::string> Finish() && { return std::move(requests_); }

 private:
  void AddPart(const LabelSet& labels, std::span<const Sample> samples) {
    window_.samples.assign(samples.begin(), samples.end());
    Merger only_what_is_used;
    only_what_is_used.Add(window_).IgnoreError();
    Profile part = std::move(only_what_is_used).Finish();
    // The server keeps one profile of a series for each millisecond.
    part.start_ns += part_ * kNsPerMs;
    const std::string bytes =
        part.stacks.size() <= limits_.samples_per_profile ? EncodeBarePprof(part) : "";
    if (samples.size() > 1 && (bytes.empty() || bytes.size() > limits_.bytes_per_request)) {
      AddPart(labels, samples.first(samples.size() / 2));
      AddPart(labels, samples.subspan(samples.size() / 2));
      return;
    }
    if (requests_.empty() || (bytes_in_request_ += bytes.size()) > limits_.bytes_per_request) {
      requests_.emplace_back();
      bytes_in_request_ = bytes.size();
    }
    Write(labels, bytes, part.start_ns);
    ++part_;
  }

  void Write(const LabelSet& labels, const std::string& profile, uint64_t time_ns) {
    constexpr uint32_t kSeries = 1, kLabel = 1, kSample = 2, kName = 1, kValue = 2, kRawProfile = 1,
                       kId = 2;
    protozero::pbf_writer request(requests_.back());
    protozero::pbf_writer series(request, kSeries);
    for (const auto& [name, value] : labels) {
      protozero::pbf_writer label(series, kLabel);
      label.add_string(kName, name);
      label.add_string(kValue, value);
    }
    protozero::pbf_writer sample(series, kSample);
    sample.add_bytes(kRawProfile, Gzip(profile));
    // A UUID that a second attempt repeats.
    const uint64_t hash =
        std::hash<std::string>()(absl::StrJoin(labels, ",", absl::PairFormatter("=")));
    sample.add_string(
        kId, absl::StrFormat("%08x-%04x-8%03x-8%03x-%012x", time_ns >> 32, time_ns >> 16 & 0xffff,
                             time_ns >> 4 & 0xfff, hash >> 52, hash & 0xffffffffffff));
  }

  Profile& window_;
  const PushLimits limits_;
  std::vector<std::string> requests_;
  size_t bytes_in_request_ = 0;
  uint64_t part_ = 0;
};

}  // namespace

std::vector<std::string> BuildPushRequests(Profile window, const LabelSet& host_labels,
                                           const PushLimits& limits) {
  RequestBuilder builder(window, limits);
  for (const auto& [of_tasks, samples] : TakeSamplesBySeries(window)) {
    LabelSet labels = of_tasks.empty() ? host_labels : of_tasks;
    labels.emplace("service_name", "unattributed");
    labels["__name__"] = kProfileName;
    builder.AddSeries(labels, samples);
  }
  return std::move(builder).Finish();
}

}  // namespace pmuagent

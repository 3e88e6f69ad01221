#include "agent/formats/codecs/profile_json.h"

#include <array>
#include <map>

#include <absl/strings/str_join.h>

#include "agent/base/text.h"
#include "agent/formats/codecs/comparison_json.h"
#include "agent/formats/codecs/rows_json.h"
#include "agent/profile/analysis/exact_totals.h"
#include "agent/profile/analysis/false_sharing.h"
#include "agent/profile/analysis/run_totals.h"
#include "agent/profile/analysis/unusual_stretches.h"
#include "agent/profile/model/cuts.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
Json EventJson(const Event& event) {
  Json json = {{"id", event.id},
               {"group", event.group},
               {"name", event.name},
               {"requested", event.requested},
               {"pmu", event.pmu},
               {"cpus", event.cpus},
               {"unit", event.unit.empty() ? "count" : event.unit},
               {"scale", event.scale},
               {"status", std::string(kStatusNames[static_cast<size_t>(event.status)])},
               {"has_stacks", event.has_stacks},
               {"precise_ip", event.precise_ip},
               {"exclude_guest", event.excludes_guests},
               {"samples", event.samples},
               {"throttles", event.throttles},
               {"stopped_ns", event.stopped_ns},
               {"coverage", event.coverage},
               {"total", event.books.total},
               {"attributed", event.books.attributed},
               {"idle", event.books.idle},
               {"filtered", event.books.filtered},
               {"lost", event.books.lost},
               {"unsampled", event.books.unsampled},
               {"dropped", event.books.dropped},
               {"scaled_total", event.scaled_total}};
  if (event.scaled_attributed) json["scaled_attributed"] = *event.scaled_attributed;
  if (event.lost_samples != 0) json["lost_samples"] = event.lost_samples;
  if (!event.reason.empty()) json["reason"] = event.reason;
  if (event.IsSkewed()) {
    json["scaled_total"] = nullptr;
    json["reason"] = kWhySkewed;
  }
  if (!event.description.empty()) json["description"] = event.description;
  return json;
}

void AddHostsJson(const std::vector<Host>& hosts, Json& json) {
  for (const Host& host : hosts) {
    json["hosts"].push_back({{"name", host.name},
                             {"kernel", host.kernel},
                             {"architecture", host.architecture},
                             {"cpu_model", host.cpu_model},
                             {"cpus", host.cpus}});
    for (const HostPmu& pmu : host.pmus) {
      json["pmus"].push_back({{"name", pmu.name},
                              {"host", host.name},
                              {"cpus", pmu.cpus},
                              {"capabilities", pmu.capabilities.all()}});
    }
  }
}

namespace {

Json ExactValuesJson(const Profile& profile, const Columns& columns) {
  Json values = Json::object();
  for (const Event& event : profile.events) {
    if (event.has_exact) values[event.name] = columns[event.id].value;
  }
  return values;
}

Json ExactJson(const Profile& profile) {
  const ExactTotals totals = AddUpExactCounts(profile);
  Json json = {{"processes", Json::array()}, {"cgroups", Json::array()}};
  for (const auto& [key, columns] : totals.processes)
    json["processes"].push_back(
        {{"pid", key.first}, {"comm", key.second}, {"values", ExactValuesJson(profile, columns)}});
  for (const auto& [path, columns] : totals.cgroups)
    json["cgroups"].push_back({{"path", path}, {"values", ExactValuesJson(profile, columns)}});
  return json;
}

Json ValuesJson(const Profile& profile, const Columns& columns) {
  Json values = Json::object();
  for (const Event& event : profile.events) {
    if (columns[event.id].value != 0) values[event.name] = columns[event.id].value;
  }
  return values;
}

Json CutsJson(const Profile& profile) {
  Json cuts = Json::array();
  for (const auto& [reason, columns] : AddUpCuts(profile)) {
    if (reason != PA_WHOLE)
      cuts.push_back(
          {{"reason", std::string(CutName(reason))}, {"values", ValuesJson(profile, columns)}});
  }
  return cuts;
}

Json TimelineJson(const Profile& profile) {
  const auto seconds = [](uint64_t time_ns) { return static_cast<double>(time_ns) / 1e9; };
  std::map<std::tuple<uint64_t, uint32_t, uint32_t, StringView>, Columns> steps;
  for (const Sample& sample : profile.samples) {
    const Task& task = profile.tasks[sample.task];
    steps[{OffsetOf(profile, sample), task.pid, task.tid, task.comm}].Add(sample.evsel,
                                                                          sample.weight);
  }
  Json json = {
      {"step_s", seconds(profile.step_ns)}, {"steps", Json::array()}, {"unusual", Json::array()}};
  for (const auto& [key, columns] : steps) {
    const auto& [offset_ns, pid, tid, comm] = key;
    json["steps"].push_back({{"from_s", seconds(offset_ns)},
                             {"comm", std::string(comm)},
                             {"pid", pid},
                             {"tid", tid},
                             {"values", ValuesJson(profile, columns)}});
  }
  for (const UnusualStretch& one : FindUnusualStretches(profile, ColumnsOf(profile))) {
    json["unusual"].push_back({{"from_s", seconds(one.stretch.from_ns)},
                               {"to_s", seconds(one.stretch.to_ns)},
                               {"event", one.event->name},
                               {"function", one.function.empty() ? Json() : Json(one.function)},
                               {"value", one.value},
                               {"usual_value", one.usual_value}});
  }
  return json;
}

struct StackKey {
  StringView comm;
  uint32_t pid = 0;
  uint32_t tid = 0;
  uint32_t cpu = 0;
  StringView cgroup;
  std::vector<StringView> frames;
  pa_cut_reason cut = PA_WHOLE;
  std::optional<std::pair<std::string, std::vector<std::string>>> waker;

  bool operator<(const StackKey& other) const {
    return std::tie(comm, pid, tid, cpu, cgroup, frames, cut, waker) <
           std::tie(other.comm, other.pid, other.tid, other.cpu, other.cgroup, other.frames,
                    other.cut, other.waker);
  }
};

std::string StackJson(const StackKey& key, const Columns& columns, const Profile& profile,
                      const View& view) {
  Json json = {{"comm", std::string(key.comm)}, {"pid", key.pid}};
  if (view.SortsBy(SortKey::kTid)) json["tid"] = key.tid;
  if (view.SortsBy(SortKey::kCpu) && key.cpu != kUnknownCpu) json["cpu"] = key.cpu;
  if (view.SortsBy(SortKey::kCgroup)) json["cgroup"] = std::string(key.cgroup);
  json["frames"] = std::vector<std::string>(key.frames.begin(), key.frames.end());
  json["complete"] = key.cut == PA_WHOLE;
  if (key.cut != PA_WHOLE) json["cut_reason"] = std::string(CutName(key.cut));
  if (key.waker) json["waker"] = {{"comm", key.waker->first}, {"frames", key.waker->second}};
  json["values"] = ValuesJson(profile, columns);
  return Dump(json, -1);
}

void AppendStacks(const Profile& profile, const View& view, std::string& text) {
  const FrameNames names(profile, view.inlined_calls);
  std::map<StackKey, Columns> stacks;
  for (const Sample& sample : profile.samples) {
    const Task& task = profile.tasks[sample.task];
    const Stack& stack = profile.stacks[sample.stack];
    const std::optional<Waker>& waker = profile.ContextOf(sample).waker;
    stacks[{task.comm, task.pid, view.SortsBy(SortKey::kTid) ? task.tid : 0,
            view.SortsBy(SortKey::kCpu) ? sample.cpu : 0,
            view.SortsBy(SortKey::kCgroup) ? StringView(task.cgroup) : "", names.Of(stack),
            stack.cut,
            waker ? std::optional(
                        std::pair(waker->comm, FrameNamesOf(profile, profile.stacks[waker->stack])))
                  : std::nullopt}]
        .Add(sample.evsel, sample.weight);
  }
  StringView separator = "\n    ";
  for (const auto& [key, columns] : stacks) {
    absl::StrAppend(&text, std::exchange(separator, ",\n    "),
                    StackJson(key, columns, profile, view));
  }
}

}  // namespace

Json ProfileHeadJson(const Profile& profile) {
  Json head = {{"schema", 1},
               {"duration_s", static_cast<double>(profile.duration_ns) / 1e9},
               {"target", NameOf(profile.target)},
               {"events", Json::array()},
               {"hosts", Json::array()},
               {"pmus", Json::array()},
               {"agent", Json::object()},
               {"warnings", profile.warnings}};
  for (const auto& [name, count] : kAgentCounts) head["agent"][name] = profile.agent.*count;
  for (const Event& event : profile.events) head["events"].push_back(EventJson(event));
  if (profile.start_ns != 0) {
    head["start"] = FormatTimeNs(profile.start_ns);
    head["end"] = FormatTimeNs(profile.end_ns);
  }
  AddHostsJson(profile.hosts, head);
  AddMetricsJson(MetricColumnsOf(profile), nullptr, head);
  head["metric_definitions"] = MetricDefinitionsJson(
      profile.metrics, [&](EvselId id) { return profile.FindEvent(id)->name; });
  return head;
}

std::string FormatProfileJson(const Profile& profile, const View& view) {
  Json head = ProfileHeadJson(profile);
  head["cuts"] = CutsJson(profile);
  if (const std::vector<RunTotals> runs = TotalsOfRuns(profile); runs.size() > 1) {
    head["runs"] = runs.size();
    for (const Event* event : ColumnsOf(profile))
      head["spread"]["events"][event->name] = SpreadJson(SpreadOfRuns(runs, *event));
  }
  if (profile.HasDataAddresses()) head["false_sharing"] = FalseSharingJson(profile, view);
  if (profile.step_ns != 0) head["timeline"] = TimelineJson(profile);
  if (profile.exact) head["exact"] = ExactJson(profile);
  if (view.base != nullptr) head["comparison"] = ComparisonJson(profile, view);
  // The rows and stacks go inside the closing brace, a line each: a tree of them all would be huge.
  std::string text = Dump(head, 2);
  text.resize(text.size() - std::strlen("\n}"));
  text += ",\n  \"rows\": [";
  StringView separator = "\n    ";
  ForEachRowJson(profile, view, [&](const Json& row) {
    absl::StrAppend(&text, std::exchange(separator, ",\n    "), Dump(row, -1));
  });
  text += "\n  ],\n  \"stacks\": [";
  AppendStacks(profile, view, text);
  text += "\n  ]\n}\n";
  return text;
}

}  // namespace pmuagent

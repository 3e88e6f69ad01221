#include "agent/fleet/pyroscope_reader.h"

#include <numeric>
#include <protozero/pbf_writer.hpp>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"
#include "agent/fleet/pyroscope_series.h"
#include "agent/formats/codecs/json.h"
#include "agent/formats/codecs/pprof_reader.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/plan/events/generic_events.h"
#include "agent/profile/analysis/histogram.h"
#include "agent/profile/model/merge.h"

namespace pmuagent {
namespace {

constexpr char kTypeLabel[] = "__profile_type__";
constexpr size_t kMostQueries = 5000;

// The server keeps no numbers of samples, which margins rest on. Most distinct stacks have been
// sampled once, so a low quantile of their values is about one sample's weight.
void EstimateSampleCounts(Profile& profile) {
  if (profile.samples.empty()) return;
  std::vector<uint64_t> values;
  values.reserve(profile.samples.size());
  for (const Sample& sample : profile.samples) values.push_back(sample.weight.value);
  const auto quartile = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) / 4);
  std::ranges::nth_element(values, quartile);
  for (Sample& sample : profile.samples)
    sample.weight.samples = std::max<uint64_t>(sample.weight.value / *quartile, 1);
}

// A profile type is `pmu:TYPE:UNIT:events:count`. Release 0.1 sent no names, so without them an
// event goes by its type and is in a group of its own.
std::map<std::string, Event> EventsByProfileType(const std::set<std::string>& profile_types,
                                                 StringView label) {
  const std::vector<Event> described = EventsOfLabel(label);
  const std::map<EvselId, std::string> types = PprofTypeNames(described);
  std::map<std::string, Event> events;
  for (const std::string& profile_type : profile_types) {
    const std::vector<std::string> parts = absl::StrSplit(profile_type, ':');
    if (parts.size() < 3 || parts[1] == kReservationType) continue;
    const auto known =
        std::ranges::find(described, parts[1], [&](const Event& one) { return types.at(one.id); });
    const std::string dashed = absl::StrReplaceAll(parts[1], {{"_", "-"}});
    Event event = known != described.end()
                      ? *known
                      : ForeignEvent(described.size() + events.size(),
                                     FindGenericEvent(dashed) ? dashed : parts[1], "");
    event.unit = parts[2] == "count" ? "" : parts[2] == "nanoseconds" ? "ns" : parts[2];
    events[profile_type] = std::move(event);
  }
  return events;
}

// A gap of over three times the usual one is an outage, and is left out of the mean.
uint64_t TimeCoveredMs(const std::vector<uint64_t>& times, uint64_t step_ms) {
  if (times.size() == 1) return step_ms;
  std::vector<uint64_t> gaps(times.size());
  std::adjacent_difference(times.begin(), times.end(), gaps.begin());
  gaps.erase(gaps.begin());
  std::ranges::sort(gaps);
  const auto end = std::ranges::upper_bound(gaps, 3 * gaps[(gaps.size() - 1) / 2]);
  return std::accumulate(gaps.begin(), end, uint64_t{0}) * times.size() / (end - gaps.begin());
}

class PyroscopeReader {
 public:
  PyroscopeReader(const ServerSettings& server, const FleetQuery& query)
      : client_(server),
        query_(query),
        start_ms_(query.times.since_ns / kNsPerMs),
        end_ms_(query.times.until_ns / kNsPerMs - 1) {}

  absl::Status Read(const std::function<absl::Status(LoadedProfile)>& add) {
    ASSIGN_OR_RETURN(const auto all, FindSeries());
    size_t queries = 0;
    // The server has no series for an event that was counted and stayed at 0.
    std::map<std::string, std::set<std::string>> counted_types;
    for (const auto& [labels, types] : all) {
      queries += types.size();
      counted_types[labels.at(kEventsLabel)].insert(types.begin(), types.end());
    }
    if (queries > kMostQueries)
      return UsageError("this would take ", queries, " queries, and the limit is ", kMostQueries,
                        "; narrow --query, or --sort by fewer labels");
    bool has_any = false;
    for (const auto& [labels, types] : all) {
      ASSIGN_OR_RETURN(LoadedProfile part,
                       ReadSeries(labels, types, counted_types[labels.at(kEventsLabel)]));
      if (part.profile.samples.empty()) continue;
      has_any = true;
      RETURN_IF_ERROR(add(std::move(part)));
    }
    if (has_any) return absl::OkStatus();
    return UsageError("Pyroscope has no profile of pmuagent's for ", query_.selector.ToString(),
                      " from ", FormatTimeNs(query_.times.since_ns), " to ",
                      FormatTimeNs(query_.times.until_ns), "; check --query, --since and --tenant");
  }

  // The server keeps no window's length, so it is taken from the gaps between each host's windows.
  // A first look finds the time that has any, so that the second can have finer steps.
  absl::StatusOr<uint64_t> EstimateHostTimeNs() {
    ASSIGN_OR_RETURN(const WindowTimes coarse, FindWindowTimes(start_ms_, end_ms_));
    uint64_t first_ms = end_ms_;
    uint64_t last_ms = start_ms_;
    for (const std::vector<uint64_t>& times : coarse.by_host) {
      first_ms = std::min(first_ms, times.front() - coarse.step_ms);
      last_ms = std::max(last_ms, times.back() + coarse.step_ms);
    }
    if (coarse.by_host.empty()) return 0;
    ASSIGN_OR_RETURN(const WindowTimes fine,
                     FindWindowTimes(std::max(first_ms, start_ms_), std::min(last_ms, end_ms_)));
    uint64_t total_ms = 0;
    for (const std::vector<uint64_t>& times : fine.by_host)
      total_ms += TimeCoveredMs(times, fine.step_ms);
    return total_ms * kNsPerMs;
  }

 private:
  struct WindowTimes {
    uint64_t step_ms = 0;
    std::vector<std::vector<uint64_t>> by_host;  // The ends of the steps in which windows began.
  };

  // The server drops a last step that is not whole, so the steps are counted back from the end.
  absl::StatusOr<WindowTimes> FindWindowTimes(uint64_t start_ms, uint64_t end_ms) {
    WindowTimes found{.step_ms = ((end_ms - start_ms) / 200'000 + 1) * 1000};
    ASSIGN_OR_RETURN(
        const Json reply,
        AskInJson("SelectSeries", {{"profileTypeID", first_type_},
                                   {"labelSelector", query_.selector.ToString()},
                                   {"groupBy", {"host"}},
                                   {"step", found.step_ms / 1000},
                                   {"start", start_ms + (end_ms - start_ms) % found.step_ms},
                                   {"end", end_ms}}));
    for (const Json& series : reply.value("series", Json::array())) {
      std::vector<uint64_t> times;
      for (const Json& point : series.value("points", Json::array()))
        times.push_back(std::stoull(point.at("timestamp").get<std::string>()));
      if (!times.empty()) found.by_host.push_back(std::move(times));
    }
    return found;
  }

  absl::StatusOr<std::string> Ask(StringView method, StringView format, const std::string& body) {
    ServerReply reply =
        client_.Send(absl::StrCat("/querier.v1.QuerierService/", method),
                     {.headers = {absl::StrCat("Content-Type: application/", format)},
                      .body = body,
                      .timeout_s = 300,
                      .most_reply_bytes = kMaxFileBytes});
    if (reply.outcome == ServerReply::kTaken && reply.body.size() < kMaxFileBytes)
      return std::move(reply.body);
    if (reply.outcome == ServerReply::kTaken)
      return Failure("Pyroscope's answer is too large; narrow --query or --since");
    return Failure("cannot read from Pyroscope: ", reply.cause,
                   reply.outcome == ServerReply::kRefused
                       ? "; check --query and --since"
                       : "; check --pyroscope, --token-file and --tenant");
  }

  absl::StatusOr<Json> AskInJson(StringView method, Json request) {
    request.emplace("start", start_ms_);
    request.emplace("end", end_ms_);
    ASSIGN_OR_RETURN(const std::string reply, Ask(method, "json", Dump(request, -1)));
    return Json::parse(reply);
  }

  // A label may have been typed in another case than the server has.
  absl::StatusOr<std::vector<std::string>> LabelsToKeep() {
    std::vector<std::string> names = query_.kept_labels;
    if (!names.empty()) {
      ASSIGN_OR_RETURN(const Json reply, AskInJson("LabelNames", Json::object()));
      auto known = reply.value("names", std::set<std::string>{});
      std::erase_if(known, [](const std::string& name) {
        return name.starts_with("__") || name == kEventsLabel;
      });
      for (std::string& kept : names) {
        if (known.empty()) break;
        ASSIGN_OR_RETURN(kept, FindLabelToSortBy(kept, known));
      }
    }
    names.insert(names.end(), {"cpu_model", kEventsLabel, kTypeLabel});
    return names;
  }

  // The profile types of each set of labels.
  absl::StatusOr<std::map<LabelSet, std::set<std::string>>> FindSeries() {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, LabelsToKeep());
    ASSIGN_OR_RETURN(
        const Json reply,
        AskInJson("Series", {{"matchers", {query_.selector.ToString({{"__name__", kProfileName}})}},
                             {"labelNames", names}}));
    std::map<LabelSet, std::set<std::string>> all;
    for (const Json& series : reply.value("labelsSet", Json::array())) {
      LabelSet labels;
      for (const std::string& name : names) labels[name] = "";
      for (const Json& label : series.value("labels", Json::array())) {
        if (labels.contains(label.at("name"))) labels[label.at("name")] = label.value("value", "");
      }
      const std::string type = labels.extract(kTypeLabel).mapped();
      all[labels].insert(type);
    }
    return all;
  }

  absl::StatusOr<LoadedProfile> ReadEvent(const std::string& type, const LabelSet& labels) {
    constexpr uint32_t kType = 1, kSelector = 2, kStart = 3, kEnd = 4;
    std::string body;
    protozero::pbf_writer request(body);
    request.add_string(kType, type);
    request.add_string(kSelector, query_.selector.ToString(labels));
    request.add_uint64(kStart, start_ms_);
    request.add_uint64(kEnd, end_ms_);
    ASSIGN_OR_RETURN(const std::string reply, Ask("SelectMergeProfile", "proto", body));
    absl::StatusOr<LoadedProfile> loaded = ReadPprofOfServer(reply);
    if (!loaded.ok()) return Failure("cannot read Pyroscope's answer: ", loaded.status().message());
    return loaded;
  }

  absl::StatusOr<LoadedProfile> ReadSeries(const LabelSet& labels,
                                           const std::set<std::string>& types,
                                           const std::set<std::string>& counted_types) {
    std::map<std::string, Event> events =
        EventsByProfileType(counted_types, labels.at(kEventsLabel));
    LabelSet of_tasks;
    for (const auto& [name, value] : labels) {
      if (!value.empty() && name != kEventsLabel) of_tasks[Printable(name)] = Printable(value);
    }
    // Each answer is given all the events, so that the merger keeps their groups.
    std::vector<Event> all;
    all.reserve(events.size());
    for (const auto& [type, event] : events) all.push_back(event);
    std::ranges::sort(all, {}, &Event::id);
    Merger merger;
    for (const auto& [type, event] : events) {
      if (!types.contains(type)) continue;
      ASSIGN_OR_RETURN(LoadedProfile loaded, ReadEvent(type, labels));
      Profile& part = loaded.profile;
      if (part.events.size() != 1 || part.samples.empty()) continue;
      if (first_type_.empty() || event.id == 0) first_type_ = type;
      RestoreTasks(part, of_tasks);
      EstimateSampleCounts(part);
      RETURN_IF_ERROR(TotalForeignEvents(part));
      const Event counted = std::exchange(part.events, all).front();
      Event& own = *std::ranges::find(part.events, event.id, &Event::id);
      std::tie(own.books, own.scaled_total, own.scaled_lost) =
          std::tie(counted.books, counted.scaled_total, counted.scaled_lost);
      for (Sample& sample : part.samples) sample.evsel = event.id;
      RETURN_IF_ERROR(merger.Add(part));
    }
    LoadedProfile loaded{std::move(merger).Finish()};
    Profile& profile = loaded.profile;
    profile.preferred_event.clear();
    if (of_tasks.contains("cpu_model")) profile.hosts = {{.cpu_model = of_tasks["cpu_model"]}};
    for (uint32_t module = 0; module < profile.modules.size(); ++module)
      loaded.unnamed.push_back({.module = module, .was_searched = true});
    return loaded;
  }

  ServerClient client_;
  const FleetQuery& query_;
  const uint64_t start_ms_;
  const uint64_t end_ms_;
  std::string first_type_;
};

}  // namespace

absl::StatusOr<uint64_t> ReadFromPyroscope(
    const ServerSettings& server, const FleetQuery& query,
    const std::function<absl::Status(LoadedProfile)>& add) try {
  PyroscopeReader reader(server, query);
  RETURN_IF_ERROR(reader.Read(add));
  return reader.EstimateHostTimeNs();
} catch (const std::exception& error) {
  return Failure("the server does not answer as Pyroscope does: ", error.what(),
                 "; check --pyroscope");
}

}  // namespace pmuagent

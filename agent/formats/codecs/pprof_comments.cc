#include "agent/formats/codecs/pprof_comments.h"

#include <algorithm>
#include <array>
#include <set>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/formats/codecs/json.h"
#include "agent/formats/codecs/stored_names.h"
#include "agent/plan/events/planner.h"
#include "agent/plan/metrics/formula.h"
#include "agent/profile/model/names.h"

namespace pmuagent::pprof {
namespace {

constexpr StringView kVersionPrefix = "pmuagent format version ";
constexpr StringView kRecordPrefix = "#pmuagent ";  // pprof prints no comment that begins with `#`.
constexpr size_t kMaxRecordBytes = 1 << 20;
constexpr std::array<StringView, 6> kMeaningNames = {"other",        "clock",  "cycles",
                                                     "instructions", "misses", "wait"};

// Each record's stored names stand once, for both directions. They must never change.
void Fields(Event& event, auto& field) {
  field("id", event.id);
  field("group", event.group);
  field("origin", event.origin);
  field("name", event.name);
  field("requested", event.requested);
  field("pmu", event.pmu);
  field("cpus", event.cpus);
  field("unit", event.unit);
  field("scale", event.scale);
  field("meaning", event.meaning, kMeaningNames);
  field("status", event.status, kStatusNames);
  field("reason", event.reason);
  field("has_stacks", event.has_stacks);
  field("has_books", event.has_books);
  field("has_exact", event.has_exact);
  field("total_is_targets", event.total_is_targets);
  field("read_by_leader", event.read_by_leader);
  field("description", event.description);
  field("exclude_guest", event.excludes_guests);
  field("precise_ip", event.precise_ip);
  field("for_metrics", event.for_metrics);
  field("lost_samples", event.lost_samples);
  field("counted_in", event.counted_in);
  field("duration_ns", event.duration_ns);
  field("samples", event.samples);
  field("throttles", event.throttles);
  field("stopped_ns", event.stopped_ns);
  field("in_doubt", event.in_doubt);
  field("coverage", event.coverage);
  field("total", event.books.total);
  field("attributed", event.books.attributed);
  field("idle", event.books.idle);
  field("filtered", event.books.filtered);
  field("lost", event.books.lost);
  field("unsampled", event.books.unsampled);
  field("dropped", event.books.dropped);
  field("scaled_total", event.scaled_total);
}

void Fields(Metric& metric, auto& field) {
  field("name", metric.name);
  field("description", metric.description);
  field("unit", metric.unit);
  field("formula", metric.expression);
  field("is_fraction", metric.is_fraction);
  field("higher_is_better", metric.higher_is_better);
  field("is_detail", metric.is_detail);
  field("reason", metric.reason);
}

void Fields(Column& column, auto& field) {
  field("id", column.id);
  field("type", column.type);
  field("sum", column.sum);
}

void Fields(ExactCount& count, auto& field) {
  field("pid", count.process.pid);
  field("comm", count.process.comm);
  field("cgroup", count.process.cgroup);
  field("id", count.evsel);
  field("value", count.value);
}

void Fields(HostPmu& pmu, auto& field) {
  field("name", pmu.name);
  field("cpus", pmu.cpus);
  field("capabilities", pmu.capabilities);
}

void Fields(Host& host, auto& field) {
  field("name", host.name);
  field("kernel", host.kernel);
  field("architecture", host.architecture);
  field("cpu_model", host.cpu_model);
  field("cpus", host.cpus);
  field("pmus", host.pmus);
}

void Fields(Profile& run, auto& field) {
  field("start_ns", run.start_ns);
  field("end_ns", run.end_ns);
  field("duration_ns", run.duration_ns);
  field("step_ns", run.step_ns);
  field("parts", run.parts);
  field("target", run.target);
  field("sampling", run.sampling);
  field("command_status", run.command_status);
  field("warnings", run.warnings);
  for (const auto& [name, count] : kAgentCounts) field(name, run.agent.*count);
}

struct RecordWriter {
  template <typename Record>
  static Json Encode(const Record& record) {
    Json encoded;
    RecordWriter writer{encoded};
    Fields(const_cast<Record&>(record), writer);
    return encoded;
  }

  void operator()(const char* key, const auto& value) { json[key] = value; }
  void operator()(const char* key, const Subject& value) { json[key] = NameOf(value); }
  void operator()(const char* key, const Capabilities& value) { json[key] = value.all(); }
  void operator()(const char* key, const Expression& value) { json[key] = StoredFormula(value); }
  void operator()(const char* key, const std::vector<HostPmu>& pmus) {
    json[key] = Json::array();
    for (const HostPmu& pmu : pmus) json[key].push_back(Encode(pmu));
  }
  void operator()(const char* key, auto value, const auto& names) {
    json[key] = std::string(names[static_cast<size_t>(value)]);
  }

  Json& json;
};

// Throws for a field of the wrong type. One that is absent keeps its default.
struct RecordReader {
  template <typename Value>
  static void Decode(const Json& from, Value& value) {
    if constexpr (std::is_integral_v<Value>) {
      if (from.is_number_float()) throw std::invalid_argument("not a whole number");
    }
    if constexpr (std::is_arithmetic_v<Value>) {
      from.get_to(value);
    } else {
      RecordReader reader{from};
      Fields(value, reader);
    }
  }
  static void Decode(const Json& from, std::string& text) {
    text = Printable(from.get<std::string>());
  }
  static void Decode(const Json& from, Subject& subject) {
    subject = SubjectFromStored(Printable(from.get<std::string>()));
  }
  static void Decode(const Json& from, Expression& expression) {
    const absl::StatusOr<Expression> parsed = ParseFormula(from.get<std::string>());
    if (!parsed.ok() || !parsed->Names().empty()) throw std::invalid_argument("not a formula");
    expression = *parsed;
  }
  static void Decode(const Json& from, Capabilities& capabilities) {
    for (const auto& entry : from.items())
      capabilities.Add(Printable(entry.key()), Printable(entry.value().get<std::string>()));
  }
  template <typename Value>
  static void Decode(const Json& from, std::vector<Value>& values) {
    for (const Json& entry : from) Decode(entry, values.emplace_back());
  }

  void operator()(const char* key, auto& value) const {
    if (json.contains(key)) Decode(json[key], value);
  }
  template <typename Enum>
  void operator()(const char* key, Enum& value, const auto& names) const {
    const auto name = std::find(names.begin(), names.end(), json.at(key).get<std::string>());
    if (name == names.end()) throw std::invalid_argument(key);
    value = static_cast<Enum>(name - names.begin());
  }

  const Json& json;
};

void ReadRecord(StringView kind, StringView text, Description& description) {
  constexpr int kMaxDepth = 8;
  const auto refuse_depth = [](int depth, Json::parse_event_t, Json&) {
    return depth < kMaxDepth ? true : throw std::invalid_argument("too deep");
  };
  if (text.size() > kMaxRecordBytes) throw std::invalid_argument("too long");
  const Json json = Json::parse(text.begin(), text.end(), refuse_depth);
  Profile& profile = description.profile;
  if (kind == "run" && ++description.runs == 1) RecordReader::Decode(json, profile);
  if (kind == "event") RecordReader::Decode(json, profile.events.emplace_back());
  if (kind == "event" && profile.events.back().has_exact && !profile.exact) profile.exact.emplace();
  if (kind == "exact" && profile.exact) RecordReader::Decode(json, profile.exact->emplace_back());
  if (kind == "column") RecordReader::Decode(json, description.columns.emplace_back());
  if (kind == "metric" && profile.metrics.size() < kMaxMetrics)
    RecordReader::Decode(json, profile.metrics.emplace_back());
  if (kind == "host") RecordReader::Decode(json, profile.hosts.emplace_back());
}

bool IsConsistent(const Description& description) {
  std::set<EvselId> ids;
  std::set<EvselId> columns;
  std::set<std::string> names;
  for (const Event& event : description.profile.events) {
    if (event.id > UINT16_MAX || event.group > UINT16_MAX || event.scaled_total > INT64_MAX ||
        !ids.insert(event.id).second || !names.insert(event.name).second)
      return false;
    if (event.IsColumn()) columns.insert(event.id);
  }
  for (const Column& column : description.columns) {
    if (columns.erase(column.id) == 0) return false;
  }
  for (const ExactCount& count : description.profile.exact.value_or(std::vector<ExactCount>{})) {
    if (!ids.contains(count.evsel)) return false;
  }
  for (const Metric& metric : description.profile.metrics) {
    if (!std::ranges::includes(ids, metric.expression.Events())) return false;
  }
  return description.runs == 1 && columns.empty() && ids.size() <= kMaxEvsels;
}

}  // namespace

std::vector<std::string> WriteComments(const Profile& profile, const std::vector<Column>& columns) {
  std::vector<std::string> comments = {absl::StrCat(kVersionPrefix, kFormatVersion)};
  const auto add = [&](StringView kind, const auto& record) {
    comments.push_back(
        absl::StrCat(kRecordPrefix, kind, " ", Dump(RecordWriter::Encode(record), -1)));
  };
  add("run", profile);
  for (Event event : profile.events) {
    event.has_exact &= profile.exact.has_value();
    add("event", event);
  }
  for (const ExactCount& count : profile.exact.value_or(std::vector<ExactCount>{}))
    add("exact", count);
  for (const Column& column : columns) add("column", column);
  for (const Metric& metric : profile.metrics) add("metric", metric);
  for (const Host& host : profile.hosts) add("host", host);
  return comments;
}

absl::StatusOr<std::optional<Description>> ReadComments(const std::vector<StringView>& comments) {
  int version = 0;
  for (StringView comment : comments) {
    if (absl::ConsumePrefix(&comment, kVersionPrefix) && absl::SimpleAtoi(comment, &version) &&
        version > kFormatVersion) {
      return absl::UnimplementedError(absl::StrCat("it has format version ", version,
                                                   ", and this pmuagent reads up to ",
                                                   kFormatVersion, "; use a newer one"));
    }
  }
  if (version <= 0) return std::nullopt;
  Description description;
  std::set<StringView> seen;  // Many comments may point to one long string.
  for (StringView comment : comments) {
    if (!absl::ConsumePrefix(&comment, kRecordPrefix) || !seen.insert(comment).second) continue;
    const std::pair<StringView, StringView> record =
        absl::StrSplit(comment, absl::MaxSplits(' ', 1));
    try {
      ReadRecord(record.first, record.second, description);
    } catch (const std::exception&) {
      return UsageError("its comment about the ", record.first.substr(0, 20), " is damaged");
    }
  }
  if (description.runs <= 1 && !IsConsistent(description))
    return UsageError("its comments about the events are damaged");
  return description;
}

}  // namespace pmuagent::pprof


#include "agent/formats/codecs/json.h"
#include "agent/formats/codecs/thread_samples.h"
#include "agent/formats/codecs/viewer_formats.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// The viewer upgrades older versions of its processed format as it opens them.
constexpr int kProcessedVersion = 60;
constexpr int kGeckoVersion = 32;
constexpr double kNsInMs = 1e6;

// The format stores a table as an array for each column.
class ColumnTable {
 public:
  explicit ColumnTable(std::initializer_list<const char*> columns) : columns_(columns) {
    for (const char* column : columns_) json_[column] = Json::array();
  }

  void AddRow(std::initializer_list<Json> row) {
    for (size_t index = 0; index < row.size(); ++index)
      json_[columns_[index]].push_back(row.begin()[index]);
  }
  size_t size() const { return json_[columns_.front()].size(); }
  Json Finish() && {
    const size_t length = size();
    json_["length"] = length;
    return std::move(json_);
  }

 private:
  const std::vector<const char*> columns_;
  Json json_;
};

class FirefoxWriter {
 public:
  FirefoxWriter(const Profile& profile, const View& view)
      : profile_(profile),
        view_(view),
        unit_(profile.FindEvent(view.value.ids.front())->unit),
        samples_(ThreadSamples::Of(profile, view)),
        step_ms_(static_cast<double>(std::max<uint64_t>(
                     profile.step_ns != 0 ? profile.step_ns : profile.duration_ns, 1'000'000)) /
                 kNsInMs) {}

  Json Write() && {
    Json threads = Json::array();
    for (const auto& [thread, steps] : samples_.threads) {
      const auto& [pid, tid, comm] = thread;
      threads.push_back(
          {{"name", comm},
           {"processName", comm},
           {"isMainThread", tid == 0 || tid == pid},
           {"pid", absl::StrCat(pid)},
           // A thread that changes its name is two here, and their ids must differ.
           {"tid", absl::StrCat(tid != 0 ? tid : pid, " ", comm)},
           {"processType", "default"},
           {"processStartupTime", 0},
           {"processShutdownTime", nullptr},
           {"registerTime", 0},
           {"unregisterTime", nullptr},
           {"pausedRanges", Json::array()},
           {"samples", SamplesOf(steps)},
           {"markers",
            ColumnTable({"data", "name", "startTime", "endTime", "phase", "category"}).Finish()}});
    }
    return {{"meta", Meta()}, {"libs", Json::array()}, {"shared", Shared()}, {"threads", threads}};
  }

 private:
  Json Meta() const {
    const auto category = [](const char* name, const char* colour) {
      return Json{{"name", name}, {"color", colour}, {"subcategories", Json::array({"Other"})}};
    };
    return {{"version", kGeckoVersion},
            {"preprocessedProfileVersion", kProcessedVersion},
            {"product", absl::StrCat(view_.value.name, " of ", NameOf(profile_.target))},
            {"importedFrom", "pmuagent"},
            {"interval", step_ms_},
            {"startTime", static_cast<double>(profile_.start_ns) / kNsInMs},
            {"processType", 0},
            {"stackwalk", 1},
            {"symbolicated", true},
            {"usesOnlyOneStackType", true},
            {"sourceCodeIsNotOnSearchfox", true},
            {"markerSchema", Json::array()},
            {"categories", Json::array({category("Other", "grey"), category("User", "yellow"),
                                        category("Kernel", "orange")})}};
  }

  // Each name is a string, a function and a frame with the same index.
  Json Shared() {
    ColumnTable functions(
        {"name", "isJS", "relevantForJS", "resource", "source", "lineNumber", "columnNumber"});
    ColumnTable frames({"func", "category", "subcategory", "address", "inlineDepth", "nativeSymbol",
                        "innerWindowID", "line", "column"});
    for (uint32_t name = 0; name < samples_.names.size(); ++name) {
      const int category = samples_.in_kernel.contains(name) ? 2 : 1;
      functions.AddRow({name, false, false, -1, nullptr, nullptr, nullptr});
      frames.AddRow({name, category, 0, -1, 0, nullptr, 0, nullptr, nullptr});
    }
    ColumnTable stacks({"prefix", "frame"});
    for (const auto& [prefix, frame] : stacks_.all())
      stacks.AddRow({prefix < 0 ? Json() : Json(prefix), frame});
    return {
        {"stringArray", samples_.names.all()},
        {"stackTable", std::move(stacks).Finish()},
        {"frameTable", std::move(frames).Finish()},
        {"funcTable", std::move(functions).Finish()},
        {"resourceTable", ColumnTable({"lib", "name", "host", "type"}).Finish()},
        {"nativeSymbols", ColumnTable({"libIndex", "address", "name", "functionSize"}).Finish()},
        {"sources", ColumnTable({"uuid", "filename"}).Finish()}};
  }

  // A step's stacks share it by their weights. A sample with no stack ends a thread's busy time.
  Json SamplesOf(const ThreadSamples::ByStep& steps) {
    const bool is_time = unit_ == "ns";
    ColumnTable table({"stack", "time", "weight"});
    double busy_until_ms = 0;
    for (const auto& [time_ns, paths] : steps) {
      double time_ms = static_cast<double>(time_ns) / kNsInMs;
      if (time_ms > busy_until_ms + step_ms_ / 2) {
        table.AddRow({nullptr, busy_until_ms, 0});
        table.AddRow({nullptr, time_ms, 0});
      }
      double total = 0;
      for (const auto& [path, value] : paths) total += static_cast<double>(value);
      const double busy_ms = is_time ? std::min(total / kNsInMs, step_ms_) : step_ms_;
      for (const auto& [path, value] : paths) {
        int64_t stack = -1;
        for (const uint32_t frame : path) stack = stacks_.Intern({stack, frame});
        const double length_ms = busy_ms * static_cast<double>(value) / std::max(total, 1.0);
        table.AddRow({stack, time_ms + length_ms / 2,
                      is_time ? Json(static_cast<double>(value) / kNsInMs) : Json(value)});
        time_ms += length_ms;
      }
      busy_until_ms = time_ms;
    }
    table.AddRow({nullptr, busy_until_ms, 0});
    Json json = std::move(table).Finish();
    json["weightType"] = is_time ? "tracing-ms" : unit_ == "bytes" ? "bytes" : "samples";
    return json;
  }

  const Profile& profile_;
  const View& view_;
  const std::string unit_;
  const ThreadSamples samples_;
  const double step_ms_;
  Interner<std::pair<int64_t, uint32_t>> stacks_;  // The stack of the caller, and a frame.
};

}  // namespace

std::string FormatFirefoxProfile(const Profile& profile, const View& view) {
  return Dump(FirefoxWriter(profile, view).Write(), -1) + "\n";
}

}  // namespace pmuagent

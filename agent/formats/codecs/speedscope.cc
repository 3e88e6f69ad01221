#include "agent/formats/codecs/json.h"
#include "agent/formats/codecs/thread_samples.h"
#include "agent/formats/codecs/viewer_formats.h"
#include "agent/profile/model/names.h"

namespace pmuagent {

std::string FormatSpeedscope(const Profile& profile, const View& view) {
  const Event& event = *profile.FindEvent(view.value.ids.front());
  const bool is_time = event.unit == "ns";
  const ThreadSamples all = ThreadSamples::Of(profile, view);
  Json file = {{"$schema", "https://www.speedscope.app/file-format-schema.json"},
               {"exporter", "pmuagent"},
               {"name", absl::StrCat(view.value.name, " of ", NameOf(profile.target))},
               {"shared", {{"frames", Json::array()}}},
               {"profiles", Json::array()}};
  for (const std::string& name : all.names.all())
    file["shared"]["frames"].push_back({{"name", name}});
  uint64_t heaviest = 0;
  for (const auto& [thread, steps] : all.threads) {
    const auto& [pid, tid, comm] = thread;
    std::vector<ThreadSamples::Path> samples;
    std::vector<uint64_t> weights;
    uint64_t position = 0;
    uint64_t total = 0;
    for (const auto& [time_ns, paths] : steps) {
      // Its axis is the sum of the weights. Empty stacks make that the real time.
      if (is_time && time_ns > position) {
        samples.emplace_back();
        weights.push_back(time_ns - position);
        position = time_ns;
      }
      for (const auto& [path, value] : paths) {
        samples.push_back(path);
        weights.push_back(value);
        position += value;
        total += value;
      }
    }
    if (total > heaviest) file["activeProfileIndex"] = file["profiles"].size();
    heaviest = std::max(heaviest, total);
    file["profiles"].push_back(
        {{"type", "sampled"},
         {"name", pid == 0 ? comm : absl::StrCat(comm, " ", tid != 0 ? tid : pid)},
         {"unit", is_time                 ? "nanoseconds"
                  : event.unit == "bytes" ? "bytes"
                                          : "none"},
         {"startValue", 0},
         {"endValue", position},
         {"samples", samples},
         {"weights", weights}});
  }
  return Dump(file, -1) + "\n";
}

}  // namespace pmuagent

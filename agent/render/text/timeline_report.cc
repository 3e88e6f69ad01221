#include "agent/render/text/timeline_report.h"

#include <array>
#include <cmath>

#include <absl/strings/str_format.h>

#include "agent/base/text.h"
#include "agent/profile/analysis/metric_columns.h"
#include "agent/profile/analysis/unusual_stretches.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/short_names.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

constexpr size_t kWidthOfTitles = 24;

std::string SecondsText(uint64_t time_ns) {
  return absl::StrFormat("%.12g", static_cast<double>(time_ns) / 1e9);
}

std::string BarsLine(const std::string& title, const std::vector<double>& values, double highest) {
  constexpr std::array kBars = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::string line = ShortName(title, kWidthOfTitles - 1);
  line.append(kWidthOfTitles - DisplayWidth(line), ' ');
  for (const double value : values) {
    const double height = value == 0 ? 0 : std::max(std::round(value / highest * 8), 1.0);
    line += kBars[static_cast<size_t>(height)];
  }
  return line + "\n";
}

std::string BarsOf(const Event& event, const Profile& profile, const Steps& steps,
                   bool with_threads) {
  constexpr size_t kMostThreads = 6;
  std::vector<double> all(steps.count());
  std::map<std::string, std::vector<double>> by_thread;
  std::map<std::string, uint64_t> totals;
  for (const Sample& sample : profile.samples) {
    if (sample.evsel != event.id) continue;
    all[steps.Of(sample)] += static_cast<double>(sample.weight.value);
    if (!with_threads) continue;
    const Task& task = profile.tasks[sample.task];
    const std::string thread = absl::StrCat("  ", task.comm, " ", task.tid);
    by_thread.try_emplace(thread, steps.count()).first->second[steps.Of(sample)] +=
        static_cast<double>(sample.weight.value);
    totals[thread] += sample.weight.value;
  }
  std::string text = BarsLine(event.name, all, std::ranges::max(all));
  std::multimap<uint64_t, std::string, std::greater<>> busiest;
  double highest = 0;
  for (const auto& [thread, total] : totals) {
    busiest.emplace(total, thread);
    highest = std::max(highest, std::ranges::max(by_thread[thread]));
  }
  size_t room = busiest.size() > 1 ? kMostThreads : 0;
  for (auto entry = busiest.begin(); entry != busiest.end() && room-- > 0; ++entry)
    text += BarsLine(entry->second, by_thread[entry->second], highest);
  return text;
}

std::string StretchesText(const Profile& profile, const View& view) {
  if (profile.parts > 1)
    return "To find the stretches that stand out, report one file at a time.\n";
  const std::vector<UnusualStretch> stretches =
      FindUnusualStretches(profile, ShownEventColumns(profile, view));
  if (stretches.empty())
    return "No stretch stands out. `report --from TIME --to TIME` opens any.\n";
  Table table;
  table.AddColumn("stands out; open it with report", Table::kRight);
  table.AddColumn("count", Table::kRight);
  table.AddColumn("usually", Table::kRight);
  table.AddColumn("of", Table::kLeft);
  for (const UnusualStretch& one : stretches) {
    table.AddRow({absl::StrCat("--from ", SecondsText(one.stretch.from_ns), " --to ",
                               SecondsText(one.stretch.to_ns)),
                  Amount(one.value, *one.event), Amount(one.usual_value, *one.event),
                  one.event->name + (one.function.empty() ? "" : " in " + one.function)});
  }
  return "\n" + table.Render(view.width);
}

}  // namespace

std::string FormatTimeline(const Profile& profile, const View& view) {
  constexpr size_t kUsualWidth = 124;
  if (profile.step_ns == 0 || profile.samples.empty()) return "";
  const size_t width = view.width != 0 ? std::max(view.width, kWidthOfTitles + 10) : kUsualWidth;
  const Steps steps(profile, width - kWidthOfTitles);
  std::string text =
      absl::StrCat("\nOver time, with a bar for each ", SecondsText(steps.step_ns()), " s:\n");
  for (const Event* event : ShownEventColumns(profile, view))
    text += BarsOf(*event, profile, steps, std::ranges::count(view.value.ids, event->id) != 0);
  return text + StretchesText(profile, view);
}

}  // namespace pmuagent

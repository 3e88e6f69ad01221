#include "agent/profile/analysis/run_totals.h"

#include <set>

#include "agent/base/text.h"
#include "agent/profile/analysis/metric_columns.h"

namespace pmuagent {
namespace {

constexpr char kRunLabel[] = "run";

}  // namespace

void LabelAsRun(uint32_t number, Profile& profile) {
  for (Task& task : profile.tasks) task.labels[kRunLabel] = absl::StrCat(number);
}

// The length of each run is not stored, so those that stay are taken to be of average length.
void KeepSelectedRuns(const std::vector<bool>& is_task_selected, Profile& profile) {
  std::set<std::string> all;
  std::set<std::string> kept;
  for (size_t index = 0; index < profile.tasks.size(); ++index) {
    const auto label = profile.tasks[index].labels.find(kRunLabel);
    if (label == profile.tasks[index].labels.end()) return;
    all.insert(label->second);
    if (is_task_selected[index]) kept.insert(label->second);
  }
  if (kept.empty() || kept == all) return;
  for (Task& task : profile.tasks) {
    if (!kept.contains(task.labels[kRunLabel])) task.labels[kRunLabel] = *kept.begin();
  }
  const auto shrink = [&](uint64_t amount) { return amount * kept.size() / all.size(); };
  profile.parts = std::max<uint64_t>(shrink(profile.parts), 1);
  profile.duration_ns = shrink(profile.duration_ns);
  for (Event& event : profile.events) event.duration_ns = shrink(event.duration_ns);
}

std::vector<RunTotals> TotalsOfRuns(const Profile& profile) {
  std::map<std::string, Columns, decltype(&NaturalLess)> runs(NaturalLess);
  std::vector<Columns*> of_task;
  for (const Task& task : profile.tasks) {
    const auto label = task.labels.find(kRunLabel);
    of_task.push_back(label != task.labels.end() ? &runs[label->second] : nullptr);
  }
  if (runs.size() < 2 || std::ranges::count(of_task, nullptr) != 0) {
    runs.clear();
    runs[""] = TargetCounts(profile);
  } else {
    for (const Sample& sample : profile.samples)
      of_task[sample.task]->Add(sample.evsel, sample.weight);
  }
  std::vector<RunTotals> all;
  for (const auto& [number, counts] : runs) {
    RunTotals& totals = all.emplace_back(
        RunTotals{.duration_ns = profile.duration_ns / runs.size(), .is_repeat = runs.size() > 1});
    for (const Event& event : profile.events) totals.weights[event.name] = counts[event.id];
  }
  return all;
}

Spread SpreadOfRuns(const std::vector<RunTotals>& runs, const Event& event) {
  std::vector<double> values;
  values.reserve(runs.size());
  for (const RunTotals& run : runs)
    values.push_back(static_cast<double>(run.weights.at(event.name).value));
  return Spread::Of(std::move(values));
}

}  // namespace pmuagent

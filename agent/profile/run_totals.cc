#include "agent/profile/run_totals.h"

#include "agent/base/text.h"
#include "agent/profile/metric_columns.h"

namespace pmuagent {
namespace {

constexpr char kRunLabel[] = "run";

}  // namespace

void LabelAsRun(uint32_t number, Profile& profile) {
  for (Task& task : profile.tasks) task.labels[kRunLabel] = absl::StrCat(number);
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

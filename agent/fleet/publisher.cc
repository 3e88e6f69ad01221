#include "agent/fleet/publisher.h"

#include <malloc.h>

#include <bit>
#include <numeric>

#include "agent/base/log.h"
#include "agent/codecs/pprof_writer.h"

namespace pmuagent {

absl::StatusOr<std::unique_ptr<Publisher>> Publisher::Start(const FleetSettings& settings,
                                                            std::unique_ptr<Spool> spool,
                                                            const std::vector<Event>& events) {
  std::unique_ptr<Publisher> publisher(new Publisher(settings, std::move(spool), events));
  Publisher& self = *publisher;
  self.labeller_.ReadKubeletLogs();
  if (!settings.listen.empty()) {
    const StatusServer::Pages pages{
        [&self] { return self.metrics_.Scrape(self.spool_->usage()); },
        [&self] { return MonotonicNs() < self.alive_ns_ + 60 * kNsPerSecond; }};
    ASSIGN_OR_RETURN(self.server_, StatusServer::Start(settings.listen, pages));
  }
  if (!settings.push.url.empty()) self.pusher_.emplace(settings, *self.spool_, self.metrics_);
  return publisher;
}

// The busiest tasks ask first, in case the series run out.
void Publisher::Label(Profile& window) {
  const uint64_t now = MonotonicNs();
  labeller_.ReadKubeletLogs();
  series_.ForgetIdle(now, [](const LabelSet&) {});
  std::vector<std::pair<uint64_t, Task*>> by_samples;
  by_samples.reserve(window.tasks.size());
  for (Task& task : window.tasks) by_samples.emplace_back(0, &task);
  for (const Sample& sample : window.samples)
    by_samples[sample.task].first += sample.weight.samples;
  std::sort(by_samples.rbegin(), by_samples.rend());
  std::map<std::pair<std::string, std::string>, LabelSet> known;
  for (const auto& [samples, task] : by_samples) {
    LabelSet& labels = known[{task->cgroup, task->comm}];
    if (labels.empty()) {
      labels = series_.Admit(labeller_.LabelsOf(task->cgroup, task->comm), now);
      labels.insert(settings_.labels.begin(), settings_.labels.end());
      if (settings_.labels.contains("service_name"))
        labels["service_name"] = settings_.labels.at("service_name");
    }
    task->labels = labels;
  }
  for (Host& host : window.hosts) host.name = settings_.labels.at("host");
}

void Publisher::Publish(Profile window) {
  Label(window);
  const absl::Status written =
      spool_->Add(window.start_ns, FormatPprof(window, {}), pusher_.has_value());
  metrics_.AddWindow(window, labeller_);
  if (written.ok()) {
    if (std::exchange(failed_writes_in_a_row_, 0) != 0) LogInfo("the spool takes windows again");
    if (pusher_) pusher_->NoteNewWindow();
  } else if (std::has_single_bit(++failed_writes_in_a_row_)) {
    LogWarning(absl::StrCat(written.message(),
                            "; windows wait in memory, up to 16 MiB (failures in a row: ",
                            failed_writes_in_a_row_, ")"));
  }
  const uint64_t removed = spool_->usage().removed_unsent;
  if (removed > 2 * logged_removed_unsent_) {
    logged_removed_unsent_ = removed;
    LogWarning(absl::StrCat("windows have been removed before they were pushed (", removed,
                            " so far); check --spool-size and --spool-age"));
  }
}

void Publisher::PackOldWindows() {
  const absl::Status packed = spool_->Pack();
  malloc_trim(0);
  if (!packed.ok() && std::has_single_bit(++failed_packs_))
    LogWarning(absl::StrCat(packed.message(), "; they stay as they are"));
}

absl::Status Publisher::Finish() {
  pusher_.reset();
  return spool_->RescueWaiting();
}

}  // namespace pmuagent

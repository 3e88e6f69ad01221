#include "agent/fleet/publisher.h"

#include <malloc.h>

#include <bit>
#include <numeric>

#include "agent/base/log.h"
#include "agent/formats/codecs/pprof_writer.h"

namespace pmuagent {
namespace {

// So that the daemon has gone within two seconds of a SIGTERM.
constexpr uint64_t kLastAttemptNs = 1500 * kNsPerMs;

}  // namespace

absl::StatusOr<std::unique_ptr<Publisher>> Publisher::Start(const FleetSettings& settings,
                                                            std::unique_ptr<Spool> spool) {
  std::unique_ptr<Publisher> publisher(new Publisher(std::move(spool)));
  RETURN_IF_ERROR(publisher->Listen(settings.listen));
  publisher->Reconfigure(settings);
  return publisher;
}

// A restart would not mend a wrong token, so that leaves the daemon healthy.
absl::Status Publisher::StartServer(const std::string& address) {
  const StatusServer::Pages pages{[this] { return metrics_.Scrape(spool_->usage()); },
                                  [this] { return MonotonicNs() < alive_ns_ + 60 * kNsPerSecond; },
                                  [this] { return configuration_error(); }};
  if (!address.empty()) {
    ASSIGN_OR_RETURN(server_, StatusServer::Start(address, pages));
  }
  address_ = address;
  return absl::OkStatus();
}

// The old server goes first, since it may have the same port.
absl::Status Publisher::Listen(const std::string& address) {
  if (address == address_) return absl::OkStatus();
  server_.reset();
  absl::Status started = StartServer(address);
  if (!started.ok() && !StartServer(address_).ok()) address_.clear();
  return started;
}

void Publisher::StopPushers(uint64_t deadline_ns) {
  std::list<Pusher> stopping;
  const std::lock_guard lock(pushers_mutex_);
  stopping.swap(pushers_);
  for (Pusher& pusher : stopping) pusher.StopAt(deadline_ns);
}

void Publisher::Reconfigure(const FleetSettings& settings) {
  settings_ = settings;
  spool_->SetLimits(settings.spool);
  metrics_.Configure(settings);
  series_.set_most(settings.most_series);
  labeller_.BeginWindow();
  const std::lock_guard lock(pushers_mutex_);
  pushers_.remove_if(std::mem_fn(&Pusher::has_ended));
  for (Pusher& pusher : pushers_) pusher.Retire();
  if (!settings.pyroscope.url.empty())
    pushers_.emplace_back(PyroscopeDestination, settings, *spool_, metrics_, pyroscope_turn_);
  if (!settings.otlp.url.empty())
    pushers_.emplace_back(OtlpDestination, settings, *spool_, metrics_, otlp_turn_);
}

std::string Publisher::configuration_error() const {
  const std::lock_guard lock(pushers_mutex_);
  for (const Pusher& pusher : pushers_) {
    if (std::string error = pusher.configuration_error(); !error.empty()) return error;
  }
  return "";
}

// The busiest tasks ask first, in case the series run out.
void Publisher::Label(Profile& window) {
  const uint64_t now = MonotonicNs();
  labeller_.BeginWindow();
  series_.ForgetIdle(now, [](const LabelSet&) {});
  std::vector<std::pair<uint64_t, Task*>> by_samples;
  by_samples.reserve(window.tasks.size());
  for (Task& task : window.tasks) by_samples.emplace_back(0, &task);
  for (const Sample& sample : window.samples)
    by_samples[sample.task].first += sample.weight.samples;
  std::sort(by_samples.rbegin(), by_samples.rend());
  std::map<std::pair<std::string, std::string>, LabelSet> known;
  bool has_cut_any = false;
  for (const auto& [samples, task] : by_samples) {
    LabelSet& labels = known[{task->cgroup, task->comm}];
    if (labels.empty()) {
      const LabelSet own = labeller_.LabelsOf(task->cgroup, task->comm);
      labels = settings_.pushes() ? series_.Admit(own, now) : own;
      has_cut_any |= labels != own;
      if (labels == SeriesLimit::Overflow()) labels["overflow"] = "true";
      labels.insert(settings_.labels.begin(), settings_.labels.end());
      if (settings_.labels.contains("service_name"))
        labels["service_name"] = settings_.labels.at("service_name");
    }
    task->labels = labels;
  }
  if (has_cut_any) {
    window.warnings.emplace_back(
        "some workloads have lost labels to the limit on series, so a query by those misses them; "
        "raise --max-series");
    if (std::has_single_bit(++windows_over_series_)) LogWarning(window.warnings.back());
  }
  for (Host& host : window.hosts) host.name = settings_.labels.at("host");
}

void Publisher::Publish(Profile window) {
  Label(window);
  const absl::Status written =
      spool_->Add(window.start_ns, FormatPprof(window, {}), settings_.pushes());
  metrics_.AddWindow(window, labeller_);
  if (written.ok()) {
    if (std::exchange(failed_writes_in_a_row_, 0) != 0) LogInfo("the spool takes windows again");
    for (Pusher& pusher : pushers_) pusher.NoteNewWindow();
  } else if (std::has_single_bit(++failed_writes_in_a_row_)) {
    LogWarning(absl::StrCat(written.message(),
                            "; windows wait in memory, up to 16 MiB (failures in a row: ",
                            failed_writes_in_a_row_, ")"));
  }
}

void Publisher::PackOldWindows() {
  const absl::Status packed = spool_->Pack();
  malloc_trim(0);
  if (!packed.ok() && std::has_single_bit(++failed_packs_))
    LogWarning(absl::StrCat(packed.message(), "; they stay as they are"));
}

absl::Status Publisher::Finish() {
  StopPushers(MonotonicNs() + kLastAttemptNs);
  return spool_->RescueWaiting();
}

}  // namespace pmuagent

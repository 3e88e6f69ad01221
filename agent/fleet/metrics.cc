#include "agent/fleet/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <fstream>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

// That of its innermost frame which has one.
StringView RuntimeOf(const Profile& profile, const Stack& stack) {
  for (size_t depth = stack.locations.size(); depth-- > 0;) {
    const Module& module = profile.modules[profile.locations[stack.locations[depth]].module];
    if (!module.runtime.empty()) return module.runtime;
  }
  return "native";
}

using Counters = prometheus::Family<prometheus::Counter>;
using Gauges = prometheus::Family<prometheus::Gauge>;

void RaiseTo(prometheus::Counter& counter, double value) {
  counter.Increment(value - counter.Value());
}

double ResidentBytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

}  // namespace

struct Metrics::Families {
  Counters& Counter(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Gauges& Gauge(const char* name, const char* help) const {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry& registry;
  Counters& event = Counter("pmuagent_event_total",
                            "What an event counted, scaled up by its coverage and in its unit.");
  Gauges& coverage = Gauge("pmuagent_event_coverage_ratio",
                           "The share of the last window in which an event counted.");
  Counters& cgroup_event =
      Counter("pmuagent_cgroup_event_total", "What a cgroup gained of an event, with --exact.");
  Counters& books = Counter("pmuagent_books_total", "Where an event's raw counts went.");
  Gauges& unsampled = Gauge("pmuagent_books_unsampled",
                            "Raw counts that no sample has covered. This can also fall.");
  Counters& dropped = Counter("pmuagent_books_dropped_total",
                              "The part of unsampled whose overflows the kernel dropped.");
  Counters& samples =
      Counter("pmuagent_samples_total", "Samples, by whether their stack is complete.");
  Counters& windows = Counter("pmuagent_windows_total", "Windows closed.");
  Counters& postponed =
      Counter("pmuagent_windows_postponed_total",
              "Times that a window stayed open because those before it were not yet stored.");
  Gauges& last_window = Gauge("pmuagent_last_window_timestamp_seconds",
                              "When the last window ended, or the daemon began.");
  Gauges& interval = Gauge("pmuagent_window_interval_seconds", "The length of a window.");
  Gauges& slowdown =
      Gauge("pmuagent_sampling_slowdown_ratio",
            "How many times less often than asked it samples, to keep to its budget.");
  Counters& bpf = Counter("pmuagent_bpf_seconds_total", "CPU time in the BPF programs.");
  Counters& cpu =
      Counter("process_cpu_seconds_total", "CPU time of the agent and its parser processes.");
  Gauges& memory =
      Gauge("process_resident_memory_bytes", "Resident memory of the agent's process.");
  Gauges& descriptors = Gauge("process_open_fds", "Open file descriptors.");
  Gauges& spool_bytes = Gauge("pmuagent_spool_bytes", "The size of the windows in the spool.");
  Gauges& spool_windows = Gauge("pmuagent_spool_windows", "Windows in the spool.");
  Counters& spool_removed =
      Counter("pmuagent_spool_removed_total", "Windows that the size or age limit has removed.");
  Counters& spool_failures =
      Counter("pmuagent_spool_write_errors_total", "Windows that found the disk full or failing.");
  Counters& spool_lost = Counter("pmuagent_spool_lost_windows_total",
                                 "Those of them for which no room could be made.");
  Gauges& unsent = Gauge("pmuagent_push_pending_windows", "Windows that wait to be pushed.");
  Counters& pushed = Counter("pmuagent_push_windows_total",
                             "Windows that wait no longer, by what became of them.");
  Counters& pushed_bytes =
      Counter("pmuagent_push_bytes_total", "The size of the requests that were taken.");
  Counters& push_failures =
      Counter("pmuagent_push_retries_total", "Requests that failed and will be made again.");
  Counters& overflowed = Counter("pmuagent_push_overflowed_series_total",
                                 "Times that the server had no room for a window's series.");
  Counters& doubtful = Counter("pmuagent_push_possible_duplicates_total",
                               "Series sent again although the server may have had them.");
  Gauges& misconfigured =
      Gauge("pmuagent_push_config_error", "1 while a server answers 401, 403, 404 or 407.");
  Gauges& build = Gauge("pmuagent_build_info", "The agent's version, and whether it uses BPF.");
  Gauges& event_status = Gauge("pmuagent_event_info", "What has become of each event asked for.");
  Gauges& substituted = Gauge("pmuagent_events_substituted",
                              "Events that a clock stands in for, because there is no PMU.");
  Gauges& reloaded = Gauge("pmuagent_config_last_reload_successful",
                           "0 while the file has changes that were refused.");
  Counters& runtime_samples =
      Counter("pmuagent_runtime_samples_total",
              "Samples, by their runtime and whether their stack is complete.");
  std::vector<std::pair<Gauges*, prometheus::Gauge*>> descriptions;  // A reload replaces these.
  std::map<LabelSet, std::map<std::string, prometheus::Counter*>> of_cgroup;  // By event.
  std::map<prometheus::Counter*, double> held_back;  // Until a new series has been seen at 0.
};

// A counter begins at 0, or the first increase would not show.
Metrics::Metrics()
    : registry_(std::make_unique<prometheus::Registry>()), families_(new Families{*registry_}) {
  Families& all = *families_;
  for (const char* result : {"delivered", "refused", "expired", "unreadable"})
    all.pushed.Add({{"result", result}});
  for (const char* stack : {"complete", "truncated"}) all.samples.Add({{"stack", stack}});
  for (Counters* counter : {&all.windows, &all.postponed, &all.pushed_bytes, &all.push_failures,
                            &all.overflowed, &all.doubtful})
    counter->Add({});
  all.last_window.Add({}).SetToCurrentTime();
  SetOverhead({});
  SetReloadSucceeded(true);
}

void Metrics::Configure(const FleetSettings& settings) {
  const std::lock_guard lock(mutex_);
  cgroups_.set_most(settings.most_series);
  pushes_ = settings.pushes();
  families_->interval.Add({}).Set(static_cast<double>(settings.interval_ns) / 1e9);
}

void Metrics::DescribeRecording(const std::vector<Event>& events, const std::string& version,
                                bool uses_bpf) {
  const std::lock_guard lock(mutex_);
  Families& all = *families_;
  for (const auto& [family, gauge] : std::exchange(all.descriptions, {})) family->Remove(gauge);
  const auto describe = [&](Gauges& family, const LabelSet& labels) {
    all.descriptions.emplace_back(&family, &family.Add(labels)).second->Set(1);
  };
  describe(all.build, {{"version", version}, {"mode", uses_bpf ? "bpf" : "no-bpf"}});
  for (const Event& event : events) {
    if (event.Counted()) AddBooks(event);
    describe(all.event_status,
             {{"event", event.name},
              {"requested", event.requested},
              {"status", std::string(kStatusNames[static_cast<size_t>(event.status)])}});
  }
  all.substituted.Add({}).Set(
      static_cast<double>(std::ranges::count(events, EventStatus::kSubstituted, &Event::status)));
}

void Metrics::SetReloadSucceeded(bool has_succeeded) {
  families_->reloaded.Add({}).Set(has_succeeded ? 1 : 0);
}

Metrics::~Metrics() = default;

void Metrics::AddBooks(const Event& event) {
  const Books& books = event.books;
  families_->event.Add({{"event", event.name}, {"unit", event.unit.empty() ? "count" : event.unit}})
      .Increment(event.IsSkewed() ? 0 : static_cast<double>(event.scaled_total) * event.scale);
  for (const auto& [entry, count] : {std::pair{"total", books.total},
                                     {"attributed", books.attributed},
                                     {"idle", books.idle},
                                     {"filtered", books.filtered},
                                     {"lost", books.lost}}) {
    families_->books.Add({{"event", event.name}, {"entry", entry}})
        .Increment(static_cast<double>(count));
  }
  families_->unsampled.Add({{"event", event.name}}).Increment(static_cast<double>(books.unsampled));
  families_->dropped.Add({{"event", event.name}}).Increment(static_cast<double>(books.dropped));
}

void Metrics::AddHeldBack() {
  for (const auto& [counter, amount] : std::exchange(families_->held_back, {}))
    counter->Increment(amount);
}

void Metrics::AddCgroups(const Profile& window, WorkloadLabeller& labeller) {
  AddHeldBack();
  const uint64_t now = MonotonicNs();
  std::map<EvselId, const Event*> events;
  for (const Event& event : window.events) events[event.id] = &event;
  std::map<std::string, LabelSet> admitted;
  for (const ExactCount& count : *window.exact) {
    const std::string& cgroup = count.process.cgroup;
    if (!admitted.contains(cgroup)) {
      // Many programs may share a cgroup that is no unit, so it goes by its path.
      LabelSet labels = labeller.LabelsOf(cgroup, "");
      if (!labels.contains("unit") && !labels.contains("pod")) labels["service_name"] = cgroup;
      labels["cgroup"] = cgroup;
      admitted[cgroup] = cgroups_.Admit(labels, now);
    }
    const Event& event = *events.at(count.evsel);
    prometheus::Counter*& counter = families_->of_cgroup[admitted[cgroup]][event.name];
    if (counter == nullptr) {
      LabelSet labels = admitted[cgroup];
      labels["event"] = event.name;
      counter = &families_->cgroup_event.Add(labels);
      if (families_->windows.Add({}).Value() != 0) families_->held_back[counter] = 0;
    }
    const double amount = static_cast<double>(count.value) * event.scale;
    if (families_->held_back.contains(counter)) {
      families_->held_back[counter] += amount;
    } else {
      counter->Increment(amount);
    }
  }
  cgroups_.ForgetIdle(now, [&](const LabelSet& labels) {
    for (const auto& [event, counter] : families_->of_cgroup[labels])
      families_->cgroup_event.Remove(counter);
    families_->of_cgroup.erase(labels);
  });
}

void Metrics::AddWindow(const Profile& window, WorkloadLabeller& labeller) {
  const std::lock_guard lock(mutex_);
  std::set<EvselId> read_by_leader;  // Their samples are the leader's.
  for (const Event& event : window.events) {
    if (event.status == EventStatus::kUnsupported) continue;
    if (event.read_by_leader) read_by_leader.insert(event.id);
    AddBooks(event);
    families_->coverage.Add({{"event", event.name}}).Set(event.coverage);
  }
  std::vector<uint64_t> by_stack(window.stacks.size());
  for (const Sample& sample : window.samples) {
    if (!read_by_leader.contains(sample.evsel)) by_stack[sample.stack] += sample.weight.samples;
  }
  std::map<StringView, std::array<double, 2>> by_runtime;
  for (size_t index = 0; index < by_stack.size(); ++index) {
    const Stack& stack = window.stacks[index];
    by_runtime[RuntimeOf(window, stack)][stack.complete() ? 1 : 0] +=
        static_cast<double>(by_stack[index]);
  }
  for (const auto& [runtime, samples] : by_runtime) {
    for (const auto& [stack, count] :
         {std::pair{"truncated", samples[0]}, {"complete", samples[1]}}) {
      families_->samples.Add({{"stack", stack}}).Increment(count);
      families_->runtime_samples.Add({{"runtime", std::string(runtime)}, {"stack", stack}})
          .Increment(count);
    }
  }
  if (window.exact) AddCgroups(window, labeller);
  families_->windows.Add({}).Increment();
  families_->last_window.Add({}).Set(static_cast<double>(window.end_ns) / 1e9);
}

void Metrics::SetOverhead(const Overhead& overhead) {
  RaiseTo(families_->bpf.Add({}), static_cast<double>(overhead.bpf_ns) / 1e9);
  families_->slowdown.Add({}).Set(overhead.slowdown);
  parsers_ns_ = overhead.parsers_ns;
}

void Metrics::CountPostponedWindow() { families_->postponed.Add({}).Increment(); }

void Metrics::CountPushedWindow(const char* result) {
  families_->pushed.Add({{"result", result}}).Increment();
}
void Metrics::CountPushedBytes(size_t bytes) {
  families_->pushed_bytes.Add({}).Increment(static_cast<double>(bytes));
}
void Metrics::CountPushFailure() { families_->push_failures.Add({}).Increment(); }

void Metrics::CountPossibleDuplicate() { families_->doubtful.Add({}).Increment(); }
void Metrics::CountOverflowedSeries() { families_->overflowed.Add({}).Increment(); }
void Metrics::SetPushMisconfigured(const char* destination, bool is_so) {
  families_->misconfigured.Add({{"destination", destination}}).Set(is_so ? 1 : 0);
}

std::string Metrics::Scrape(const Spool::Usage& spool) {
  const std::lock_guard lock(mutex_);
  Families& all = *families_;
  RaiseTo(all.cpu.Add({}),
          static_cast<double>(ReadClockNs(CLOCK_PROCESS_CPUTIME_ID) + parsers_ns_) / 1e9);
  all.memory.Add({}).Set(ResidentBytes());
  all.descriptors.Add({}).Set(static_cast<double>(ListDirectory("/proc/self/fd").size()));
  all.spool_bytes.Add({}).Set(static_cast<double>(spool.bytes));
  all.spool_windows.Add({}).Set(static_cast<double>(spool.windows));
  all.unsent.Add({}).Set(pushes_ ? static_cast<double>(spool.unsent) : 0);
  RaiseTo(all.spool_failures.Add({}), static_cast<double>(spool.failed_writes));
  RaiseTo(all.spool_lost.Add({}), static_cast<double>(spool.lost));
  RaiseTo(all.spool_removed.Add({}), static_cast<double>(spool.removed));
  RaiseTo(all.pushed.Add({{"result", "removed"}}), static_cast<double>(spool.removed_unsent));
  std::string text = prometheus::TextSerializer().Serialize(registry_->Collect());
  AddHeldBack();
  return text;
}

}  // namespace pmuagent

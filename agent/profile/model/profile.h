// The one in-memory form of a profile. The symbolizer and the codecs' readers make one, and every
// report and writer starts from it. Its texts are printable, and values are found by evsel id.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "agent/base/interner.h"
#include "agent/plan/events/pmu.h"
#include "agent/plan/metrics/metric.h"
#include "agent/profile/model/context.h"
#include "agent/profile/model/event.h"
#include "agent/profile/model/frames.h"
#include "agent/profile/model/subject.h"

namespace pmuagent {

struct Task {
  uint32_t pid = 0;
  uint32_t tid = 0;  // 0 unless it was asked for.
  std::string comm;
  std::string cgroup;

  std::map<std::string, std::string> labels;  // The daemon's: its host, service and so on.
  bool is_profiler = false;                   // It has what our own BPF programs have spent.

  PMUAGENT_KEY(Task, pid, tid, comm, cgroup, labels)
};

struct Weight {
  uint64_t value = 0;
  uint64_t samples = 0;

  Weight& operator+=(const Weight& other) {
    value += other.value;
    samples += other.samples;
    return *this;
  }
};

inline constexpr uint32_t kUnknownCpu = UINT32_MAX;

inline constexpr uint32_t kNoContext = UINT32_MAX;

struct Sample {
  uint32_t task = 0;
  uint32_t stack = 0;
  uint32_t cpu = 0;
  EvselId evsel = 0;
  Weight weight;
  uint32_t context = kNoContext;
};

// Adds up the weights of samples that are otherwise the same.
class SampleSums {
 public:
  void Add(Sample sample) {
    const Weight weight = std::exchange(sample.weight, {});
    samples_.Mutable(samples_.Intern(sample)).weight += weight;
  }
  bool Has(const Sample& sample) const { return samples_.Find(sample) != samples_.size(); }
  const std::vector<Sample>& all() const { return samples_.all(); }
  std::vector<Sample> TakeAll() && { return std::move(samples_).TakeAll(); }

 private:
  struct AllButWeight {
    auto operator()(const Sample& of) const {
      return std::tuple(of.task, of.stack, of.cpu, of.evsel, of.context);
    }
  };

  Interner<Sample, AllButWeight> samples_;
};

// All that a process gained of an event while it was in one cgroup.
struct ExactCount {
  Task process;
  EvselId evsel = 0;
  uint64_t value = 0;
};

struct AgentCounts {
  uint64_t samples_finished_in_kernel = 0;
  uint64_t samples_finished_in_agent = 0;
  uint64_t samples_cut_for_lack_of_room = 0;
  uint64_t samples_cut_for_busy_ring = 0;
  uint64_t samples_cut_in_kernel_entry = 0;
  uint64_t samples_lost_to_busy_map = 0;
  uint64_t rule_chunks_loaded = 0;
  uint64_t side_band_losses = 0;
  uint64_t context_switches_missed = 0;
  uint64_t sample_rate_limit_drops = 0;
  uint64_t reads_given_up = 0;
};
// Under their names in JSON and in stored profiles.
inline constexpr std::pair<const char*, uint64_t AgentCounts::*> kAgentCounts[] = {
    {"samples_finished_in_kernel", &AgentCounts::samples_finished_in_kernel},
    {"samples_finished_in_agent", &AgentCounts::samples_finished_in_agent},
    {"samples_cut_for_lack_of_room", &AgentCounts::samples_cut_for_lack_of_room},
    {"samples_cut_for_busy_ring", &AgentCounts::samples_cut_for_busy_ring},
    {"samples_cut_in_kernel_entry", &AgentCounts::samples_cut_in_kernel_entry},
    {"samples_lost_to_busy_map", &AgentCounts::samples_lost_to_busy_map},
    {"rule_chunks_loaded", &AgentCounts::rule_chunks_loaded},
    {"side_band_losses", &AgentCounts::side_band_losses},
    {"context_switches_missed", &AgentCounts::context_switches_missed},
    {"sample_rate_limit_drops", &AgentCounts::sample_rate_limit_drops},
    {"reads_given_up", &AgentCounts::reads_given_up}};

struct HostPmu {
  std::string name;
  std::string cpus;
  Capabilities capabilities;
};

struct Host {
  std::string name;
  std::string kernel;
  std::string architecture;
  std::string cpu_model;
  std::string cpus;
  std::vector<HostPmu> pmus;
};

struct Profile {
  uint64_t start_ns = 0;  // On the wall clock; 0 if it is not known.
  uint64_t end_ns = 0;
  uint64_t duration_ns = 0;  // Merging adds these up.
  uint64_t step_ns = 0;      // Of its timeline, in which a sample has its step's start. 0 for none.
  uint32_t parts = 1;        // How many were merged.
  bool is_compared_per_run = false;  // Only in a comparison. This is not stored.
  std::string preferred_event;       // Another tool's default column.
  Subject target;
  std::string sampling;
  int command_status = 0;  // The highest of the merged profiles.
  std::vector<Event> events;
  std::vector<Metric> metrics;
  std::vector<Host> hosts;

  std::vector<Module> modules;
  std::vector<Location> locations;
  std::vector<Stack> stacks;
  std::vector<Task> tasks;
  std::vector<SampleContext> contexts;
  std::vector<Sample> samples;
  std::optional<std::vector<ExactCount>> exact;

  AgentCounts agent;
  std::vector<std::string> warnings;

  // An empty one for a sample that has none.
  const SampleContext& ContextOf(const Sample& sample) const {
    static const SampleContext none;
    return sample.context == kNoContext ? none : contexts[sample.context];
  }
  bool HasDataAddresses() const {
    return std::ranges::any_of(contexts,
                               [](const SampleContext& one) { return one.data.has_value(); });
  }

  // Null if there is none with that id.
  const Event* FindEvent(EvselId id) const {
    const auto event = std::ranges::find(events, id, &Event::id);
    return event == events.end() ? nullptr : &*event;
  }
};

}  // namespace pmuagent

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
#include "agent/base/packed_list.h"
#include "agent/events/evsel.h"
#include "agent/events/pmu.h"
#include "agent/metrics/metric.h"
#include "pmuagent/cut_reasons.h"

namespace pmuagent {

// Where all of an event's counts went, before they are scaled up. `total` is what the counters
// read. The other entries are measured separately, so that their sum is a check.
struct Books {
  uint64_t total = 0;
  uint64_t attributed = 0;
  uint64_t idle = 0;
  uint64_t filtered = 0;
  uint64_t lost = 0;
  int64_t unsampled = 0;  // In one window of a longer run, what it changed by.
  uint64_t dropped = 0;   // The part of `unsampled` whose overflows the kernel did not show us.

  bool Balance() const { return total == attributed + idle + filtered + lost + unsampled; }

  Books operator-() const {
    return {-total, -attributed, -idle, -filtered, -lost, -unsampled, -dropped};
  }

  Books& operator+=(const Books& other) {
    total += other.total;
    attributed += other.attributed;
    idle += other.idle;
    filtered += other.filtered;
    lost += other.lost;
    dropped += other.dropped;
    unsampled = static_cast<int64_t>(static_cast<uint64_t>(unsampled) + other.unsampled);
    return *this;
  }
};

enum class EventStatus { kOk, kSubstituted, kUnsupported, kNotCounted };
inline constexpr std::array<StringView, 4> kStatusNames = {"ok", "substituted", "unsupported",
                                                           "not-counted"};

inline constexpr char kWhySkewed[] = "the kernel stopped it for overflowing too often";

struct Event {
  EvselId id = 0;
  uint32_t group = 0;
  uint32_t origin = 0;  // As in Evsel.
  std::string name;
  std::string requested;
  std::string pmu;
  std::string cpus;
  std::string unit;
  double scale = 1;  // From a count to the unit.
  Meaning meaning = Meaning::kOther;
  EventStatus status = EventStatus::kOk;
  std::string reason;       // Why it did not count.
  std::string description;  // What a generic event counts on this CPU.
  bool has_stacks = false;
  bool read_by_leader = false;
  bool has_books = true;  // Another tool's event has only its stacks.
  bool has_exact = false;
  bool total_is_targets = false;  // Its counters counted the target's threads and no others.
  bool excludes_guests = false;
  bool for_metrics = false;  // Only a metric has asked for it.
  int precise_ip = 0;
  // A metric's clock, which was not opened since this stand-in counts the same. It is not stored.
  std::optional<EvselId> serves_for;

  uint32_t counted_in = 0;   // Equal for the events that the same merged profiles counted.
  uint64_t duration_ns = 0;  // Of those merged profiles that counted it; 0 if it is not known.
  uint64_t samples = 0;
  uint64_t throttles = 0;
  uint64_t stopped_ns = 0;  // By those throttles, on all CPUs together.
  uint64_t in_doubt = 0;    // How far off they may have left the scaled total.
  double coverage = 0;
  Books books;
  uint64_t scaled_total = 0;  // Scaled up per CPU, as the values are.
  uint64_t scaled_lost = 0;
  std::optional<uint64_t> scaled_attributed;  // Only from `stat`, which has no stacks to add up.
  uint64_t lost_samples = 0;  // In perf.data, which does not say what they stood for.

  bool Counted() const { return status == EventStatus::kOk || status == EventStatus::kSubstituted; }
  // Its PMU is that of a kind of core which was not in use, so its true count is 0.
  bool HasNoCpus() const { return status == EventStatus::kNotCounted && cpus.empty(); }
  // Whether throttles have left its total, and every ratio with it, unfit to be shown.
  bool IsSkewed() const { return in_doubt > scaled_total / 32; }
  // What the target is known to have counted beyond its samples, as a share of those. Each of its
  // threads leaves the rest of a period, so this differs between events.
  double ShareBeyondSamples() const {
    if (!total_is_targets || books.filtered != 0 || books.unsampled <= 0) return 0;
    return static_cast<double>(books.unsampled) /
           static_cast<double>(std::max<uint64_t>(books.attributed + books.lost, 1));
  }
  bool IsColumn() const { return Counted() && has_stacks; }
  // Events of different profiles are the same if this is.
  auto Identity() const { return std::tuple(name, unit, scale); }
};

struct Module {
  std::string path;
  std::string build_id;
  bool is_interpreted = false;  // Its frames are an interpreter's. This is not stored.

  PMUAGENT_KEY(Module, path, build_id)
};

struct Call {
  std::string function;  // Empty if it is not known.
  std::string file;
  uint32_t line = 0;
  uint32_t start_line = 0;  // Where the function is declared; 0 if it is not known.

  PMUAGENT_KEY(Call, function, file, line, start_line)
};

struct Location {
  uint32_t module = 0;
  uint64_t address = 0;             // An offset, if the module is a file; 0 if it may not be shown.
  uint64_t offset_in_function = 0;  // Only for code with no name, and 0 if it is not known.
  bool in_kernel = false;
  std::vector<Call> calls;  // The function, and then those inlined into it. Never empty.

  PMUAGENT_KEY(Location, module, address, offset_in_function, in_kernel, calls)
};

struct Stack {
  PackedList locations;  // From the root to the leaf.
  pa_cut_reason cut = PA_CUT_UNKNOWN;

  // Whether it reaches its thread's first frame.
  bool complete() const { return cut == PA_WHOLE; }

  PMUAGENT_KEY(Stack, locations, cut)
};

struct Task {
  uint32_t pid = 0;
  uint32_t tid = 0;  // 0 unless it was asked for.
  std::string comm;
  std::string cgroup;

  std::map<std::string, std::string> labels;  // The daemon's: its host, service and so on.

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

// What a source knows of a sample beyond its task and stack, such as the data that it touched.
struct SampleContext {
  uint64_t time_ns = 0;  // On the wall clock, or from the start if the profile's is not known.
  std::map<std::string, std::string> attributes;

  PMUAGENT_KEY(SampleContext, time_ns, attributes)
};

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
  std::string target;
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

  // Null if there is none with that id.
  const Event* FindEvent(EvselId id) const {
    const auto event = std::ranges::find(events, id, &Event::id);
    return event == events.end() ? nullptr : &*event;
  }
};

}  // namespace pmuagent

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/events/evsel.h"
#include "agent/events/pmu.h"

// The one in-memory form of a profile. Its texts are printable, and values are found by evsel id.
namespace pmuagent {

// In raw counts. `total` is the counters' own, and the rest are each measured apart from it.
struct Books {
  uint64_t total = 0;
  uint64_t attributed = 0;
  uint64_t idle = 0;
  uint64_t filtered = 0;
  uint64_t lost = 0;
  uint64_t unsampled = 0;

  bool Balance() const { return total == attributed + idle + filtered + lost + unsampled; }
};

enum class EventStatus { kOk, kSubstituted, kUnsupported, kNotCounted };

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
  std::string reason;  // Why it did not count.
  bool has_stacks = false;
  bool read_by_leader = false;
  int precise_ip = 0;

  uint64_t samples = 0;
  uint64_t throttles = 0;
  double coverage = 0;
  Books books;
  uint64_t scaled_total = 0;  // Scaled up per CPU, as the values are.
  uint64_t scaled_lost = 0;

  bool Counted() const { return status == EventStatus::kOk || status == EventStatus::kSubstituted; }
};

struct Module {
  std::string path;
  std::string build_id;
};

struct Call {
  std::string function;  // Empty if it is not known.
  std::string file;
  uint32_t line = 0;
};

struct Location {
  uint32_t module = 0;
  uint64_t address = 0;             // An offset, if the module is a file; 0 if it may not be shown.
  uint64_t offset_in_function = 0;  // Only for code with no name, and 0 if it is not known.
  bool in_kernel = false;
  std::vector<Call> calls;  // The function, and then those inlined into it. Never empty.
};

struct Stack {
  std::vector<uint32_t> locations;  // From the root to the leaf.
  bool complete = false;
};

struct Task {
  uint32_t pid = 0;
  uint32_t tid = 0;  // 0 unless it was asked for.
  std::string comm;
  std::string cgroup;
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

struct Sample {
  uint32_t task = 0;
  uint32_t stack = 0;
  uint32_t cpu = 0;
  EvselId evsel = 0;
  Weight weight;
};

struct AgentCounts {
  uint64_t samples_finished_in_kernel = 0;
  uint64_t samples_finished_in_agent = 0;
  uint64_t samples_cut_for_lack_of_room = 0;
  uint64_t rule_chunks_loaded = 0;
  uint64_t side_band_losses = 0;
};

struct Profile {
  uint64_t duration_ns = 0;
  std::string target;
  std::string sampling;
  std::vector<Event> events;
  std::map<std::string, Capabilities> pmu_capabilities;  // Of every PMU of the host.

  std::vector<Module> modules;
  std::vector<Location> locations;
  std::vector<Stack> stacks;
  std::vector<Task> tasks;
  std::vector<Sample> samples;

  AgentCounts agent;
  std::vector<std::string> warnings;
};

}  // namespace pmuagent

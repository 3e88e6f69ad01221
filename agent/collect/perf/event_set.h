// Opens groups that need no BPF: for some tasks and their children, for a cgroup, or for all tasks.
// `stat` counts with them, and RingSource samples. The collecting thread calls it.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "agent/collect/perf/perf_event.h"
#include "agent/profile/model/profile.h"
#include "agent/target/process/cgroups.h"

namespace pmuagent {

// Whose counts the events have.
struct EventScope {
  std::vector<int> threads;  // None for all tasks, or for the cgroup's.
  bool inherits = false;     // The threads' children count too.
  bool inherits_only_threads = false;
  bool starts_at_exec = false;
  Fd cgroup;

  // The target is given in at most one way, apart from the threads' name.
  static absl::StatusOr<EventScope> Of(const Target& target, const ProcFs& proc,
                                       const Cgroups& cgroups);
};

class EventSet {
 public:
  using AttrMaker = std::function<perf_event_attr(const Group& group, const Evsel& member)>;
  // What only a set that samples needs.
  struct Sampler {
    // The copies that sample in a member's place, if any; see PeriodLadder.
    std::function<std::vector<perf_event_attr>(const Group& group, const Evsel& member)> rungs_of;
    std::function<absl::Status(const Group& group, const Evsel& member, const perf_event_attr& attr,
                               int cpu, const Fd& event)>
        on_open;
  };

  // `groups` must outlive the set. One that is planned for exactly `all_cpus` follows each thread
  // with a single event, unless that is empty: an event that writes to a ring keeps to one CPU.
  absl::Status Open(const std::vector<Group>& groups, const EventScope& scope,
                    const CpuMap& all_cpus, const AttrMaker& attr_of,
                    const Sampler* sampler = nullptr);
  void Start() const { Control(PERF_EVENT_IOC_ENABLE); }
  void Stop() const { Control(PERF_EVENT_IOC_DISABLE); }

  struct Gain {
    uint64_t count = 0;
    uint64_t running_ns = 0;
    uint64_t expected_ns = 0;  // The time for which it should have run.
  };
  // Since the last call, by evsel id and then by CPU, where -1 stands for any.
  std::map<EvselId, std::map<int, Gain>> Read();

  // One member's event, for one task or for all on one CPU. It is valid while the set is.
  struct Counter {
    const Group* group;
    const Evsel* member;
    int cpu;
    const Fd* event;
    const std::vector<Fd>* rungs;
    size_t events_in_reading;  // Those of its group if it reads them, or else 0.

    std::optional<Reading> Read() const;
  };
  std::vector<Counter> Counters() const;

 private:
  struct Member {
    Fd event;
    bool reads_its_group = false;
    Reading before;
    std::vector<Fd> rungs;
    // Under the leader of another software PMU, such as a clock, a rung that is enabled would not
    // start before the next context switch. So there they have a copy of the member as theirs.
    Fd leader_of_rungs;
  };

  // One group, for one task on one CPU. Either may be -1, for all.
  struct Opened {
    const Group* group = nullptr;
    int thread = -1;
    int cpu = -1;
    bool starts_at_exec = false;
    std::vector<Member> members;
    // Only for a task on one CPU. The group's time_enabled then includes the time on other CPUs,
    // and this event's time_running does not.
    Fd time_on_cpu;
    uint64_t time_on_cpu_before_ns = 0;
  };

  static absl::Status OpenGroup(Opened& opened, const EventScope& scope, const AttrMaker& attr_of,
                                const Sampler* sampler);
  static Counter CounterOf(const Opened& opened, size_t index);
  void Control(unsigned request) const;

  std::vector<Opened> opened_;
};

// An event whose group should have run and never did is marked as not counted.
void SetCoverage(Event& event, uint64_t running_ns, uint64_t expected_ns);

}  // namespace pmuagent

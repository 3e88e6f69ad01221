// Turns an evsel into a perf_event_attr and opens it.
#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>

#include "agent/base/fd.h"
#include "agent/collect/perf/options.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

// How a member's counts reach a stack.
enum class Role { kSamples, kReadByLeader, kCountsOnly };

// The member that reads those which do not sample; null if none samples.
const Evsel* SamplingLeader(const Group& group);
Role RoleOf(const Group& group, const Evsel& member);
bool HasReadMembers(const Group& group, const Evsel& member);

// Whether its reading on a CPU can be shared out among the tasks that ran there.
bool BelongsToTasks(const Evsel& evsel);

// With :S, whether a context switch keeps what it has gained for the thread that leaves.
bool IsCarried(const Group& group, const Evsel& member);

// How often a member that samples does so. Exactly one of the two is set.
Sampling SamplingOf(const Evsel& evsel, const Sampling& usual);

// Software events overflow often and BPF keeps to the frequency; see is_stack_due.
bool IsPacedInBpf(const Evsel& evsel, const Sampling& usual);

// Hardware events get their period from a PeriodController, unless the user has set one.
bool IsPacedByAgent(const Evsel& evsel, const Sampling& usual);

// The first member is opened disabled and the others enabled, so that they all start together.
perf_event_attr AttrOf(const Group& group, const Evsel& member, const Sampling& usual);

// Opens for every task on a CPU, or for one on any. On failure errno says why.
Fd OpenPerfEvent(const perf_event_attr& attr, int cpu, int leader_fd = -1, int pid = -1,
                 uint64_t flags = 0);

// `thread` is -1 for all tasks.
absl::Status FailureToOpen(StringView name, int thread, int error);

// Gives an event that has just been opened the evsel's filter, if it has one.
absl::Status ApplyFilter(const Evsel& evsel, const Fd& event);

struct Reading {
  uint64_t count = 0;
  uint64_t enabled_ns = 0;
  uint64_t running_ns = 0;
};

// Nothing for a pinned event that lost its place on the PMU.
std::optional<Reading> ReadPerfEvent(const Fd& event);

// It abandons the period in progress, and restarts a counter that the kernel has throttled.
void SetPeriod(const Fd& event, uint64_t period);

// An attr whose readings ReadPerfEvent understands and whose records have BPF's clock.
perf_event_attr BaseAttr(uint32_t type, uint64_t config);

// An event that counts nothing, and whose ring wakes its reader at a quarter full.
perf_event_attr RingOwnerAttr(size_t ring_bytes);

}  // namespace pmuagent

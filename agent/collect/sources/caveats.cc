#include "agent/collect/sources/caveats.h"

#include <map>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/collect/perf/overflow_limit.h"
#include "agent/profile/analysis/derived_columns.h"

namespace pmuagent {

std::vector<std::string> FindCaveats(const Profile& profile, const LimitsMet& limits) {
  constexpr uint64_t kSamplesToTrust = 100;
  constexpr uint64_t kShortPeriod = 10007;
  std::map<std::string, std::vector<std::string>> names_by_caveat;
  uint64_t most_samples = 0;
  bool any_stacks = false;
  for (const Event& event : profile.events) {
    const auto note = [&](const std::string& caveat) {
      names_by_caveat[caveat].push_back(event.name);
    };
    // It is no news that a kind of core which is not in use has counted nothing.
    const bool has_other_pmu = std::ranges::any_of(profile.events, [&](const Event& other) {
      return other.Counted() && (other.origin == event.origin || event.for_metrics);
    });
    if (event.status == EventStatus::kNotCounted && !(event.HasNoCpus() && has_other_pmu))
      note("not counted: " + event.reason);
    if (!event.Counted()) continue;
    if (!event.books.Balance())
      note("the parts of the total do not add up to it; this is a fault in pmuagent");
    if (event.books.lost != 0) {
      note(absl::StrCat("some counts found no room and are shown as [lost]; raise ",
                        limits.stacks || limits.unwinder_behind ? "--stack-mib"
                        : limits.has_rings ? "--ring-kib and `ulimit -l`, or lower -F"
                                           : "--map-entries",
                        profile.agent.samples_lost_to_busy_map != 0
                            ? ", though some found a map locked by the program they interrupted"
                            : ""));
    }
    // A clock's ticks are also missed whenever a hypervisor takes the CPU away.
    if (event.meaning != Meaning::kClock && event.books.dropped * 50 > event.books.total) {
      note(
          "the kernel dropped over 2% of the overflows, as it does while another BPF program runs, "
          "so their counts are unsampled; `bpftool prog` lists such programs");
    }
    if (event.IsSkewed()) {
      note(absl::StrCat(
          "throttled: ", kWhySkewed,
          ", so its counts and ratios are left empty, and its stacks are no fair sample; "
          "give it a longer period, or let -F choose one"));
    } else if (event.meaning == Meaning::kClock && event.stopped_ns > event.books.total / 100) {
      note(
          "throttled by the kernel, so it has fewer samples than were asked for; sample less "
          "often");
    }
    if (event.pmu == kAllocatorPmu && event.name == "allocated" && event.books.total == 0) {
      note(
          "no call of an allocator was seen; one that is linked statically needs its symbols, and "
          "a heap such as Go's or Java's is not seen at all");
    }
    // A period that is safe in any burst is long for an event that is rare here.
    if (event.has_stacks && !event.for_metrics && !limits.is_one_of_many &&
        event.meaning != Meaning::kClock && event.unit.empty() && event.pmu != "software" &&
        event.samples < kSamplesForCertainty &&
        event.books.attributed + event.books.unsampled > kShortPeriod * kSamplesForCertainty)
      note(
          absl::StrCat("too few samples to trust; run for longer, or set a short period, as in "
                       "cache-misses/period=",
                       kShortPeriod, "/"));
    if (event.has_exact && event.coverage < 1)
      note("not counting all the time, so its exact totals are scaled estimates");
    // An event with a stack for every count has no sampling error, so it needs no warning about too
    // few samples. Nor do waits and allocations.
    const bool is_sampled = event.meaning != Meaning::kWait && event.pmu != kAllocatorPmu &&
                            (event.samples == 0 || event.samples != event.books.attributed);
    any_stacks |= event.has_stacks && is_sampled;
    most_samples = std::max(most_samples, event.samples);
  }
  std::vector<std::string> caveats;
  caveats.reserve(names_by_caveat.size());
  for (const auto& [caveat, names] : names_by_caveat)
    caveats.push_back(absl::StrCat(absl::StrJoin(names, ", "), ": ", caveat));
  if (any_stacks && !limits.is_one_of_many && most_samples < kSamplesToTrust) {
    caveats.push_back(
        absl::StrFormat("%d samples are too few to trust; run for longer, raise -F, or check that "
                        "the target is busy",
                        most_samples));
  }
  const AgentCounts& agent = profile.agent;
  for (const auto& [count, cause] :
       {std::pair{agent.samples_cut_for_lack_of_room,
                  "the agent fell behind; lower -F or raise --ring-kib"},
        {agent.samples_cut_for_busy_ring,
         "the ring to the agent was locked when they needed it; trace fewer hits beside them"},
        {agent.samples_cut_in_kernel_entry,
         "they were taken as the kernel was entered; with :u the entry is not sampled"}}) {
    if (count * 100 > agent.samples_finished_in_kernel + agent.samples_finished_in_agent)
      caveats.push_back(absl::StrCat(count, " stacks are [truncated] because ", cause));
  }
  if (agent.sample_rate_limit_drops != 0) {
    caveats.push_back(absl::StrCat(
        "the kernel has lowered its limit on samples a second from ",
        limits.sample_rate_limit_at_start, " to ", limits.sample_rate_limit,
        " for every tool on this host, as it does under perf when PMU interrupts are slow, and "
        "pmuagent keeps within it; ",
        kHowToRaiseTheLimit));
  }
  if (agent.reads_given_up != 0) {
    caveats.emplace_back(
        "a target's file system or memory did not answer, so some stacks are [truncated] or lack "
        "names; check its NFS and FUSE mounts");
  }
  if (limits.binaries)
    caveats.emplace_back(
        "some binaries have no names or whole stacks, because too many ran or descriptors ran out; "
        "shorten the run, or raise `ulimit -n`");
  if (limits.exact_processes)
    caveats.emplace_back(
        "too many processes ran, so the exact totals of the later ones are added up as [other] "
        "in each cgroup; raise --stack-mib");
  if (limits.cgroup_namespace)
    caveats.emplace_back(
        "cgroups outside this cgroup namespace have no paths, and so no unit or pod; give the "
        "container --cgroupns=host");
  if (limits.target_cgroup_was_gone)
    caveats.emplace_back("the target's cgroup was removed; a new one at its path takes its place");
  if (limits.waits != 0)
    caveats.push_back(absl::StrCat(
        limits.waits, " waits are missing, because too many threads waited; narrow the target"));
  return caveats;
}

std::string WarningOfManagedHeap(const Profile& named) {
  const auto has_runtime = [&](const Location& location) {
    return !named.modules[location.module].runtime.empty() ||
           location.calls.front().file.ends_with(".go");
  };
  if (std::ranges::count(named.events, kAllocatorPmu, &Event::pmu) == 0 ||
      std::ranges::none_of(named.locations, has_runtime))
    return "";
  return "the target's runtime keeps its objects in a heap of its own, and `allocated` and `live` "
         "are only of malloc's; use the runtime's heap profiler for the objects";
}

}  // namespace pmuagent

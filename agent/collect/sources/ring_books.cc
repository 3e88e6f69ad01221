#include "agent/collect/sources/ring_books.h"

#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/silent_events.h"

namespace pmuagent {

void RingBooks::Enter(std::span<const pa_delta> deltas, uint32_t cpu, uint64_t Books::*entry) {
  for (const pa_delta& delta : deltas) sampled_[{delta.evsel, cpu}].*entry += delta.value;
}

std::pair<const Group*, const Evsel*> RingBooks::Find(EvselId id) const {
  for (const Group& group : groups_) {
    const auto member = std::ranges::find(group.members, id, &Evsel::id);
    if (member != group.members.end()) return {&group, &*member};
  }
  return {};
}

// What the samples do not account for is unsampled. The kernel says only how many samples it has
// lost, so those are taken to be like the others. Until it has said so, all the rest may be lost.
void RingBooks::Close(EventSet& events, SampleRings& rings, const RingPacer& pacer, uint64_t end_ns,
                      uint32_t slowdown, WindowCounts& counts) {
  const bool is_for_tasks = options_.target.IsGivenByTasks();
  const ThrottleEffects throttles(rings.throttles().Take(end_ns),
                                  std::bind_front(&RingPacer::IsSafe, &pacer),
                                  {pacer.watch().limit(), ThrottlesWholeGroups(),
                                   is_for_tasks || !options_.target.cgroup.empty()});
  auto gains = events.Read();
  auto sampled = std::exchange(sampled_, {});
  const double lost_share = static_cast<double>(rings.TakeLostSamples()) /
                            std::max<double>(std::exchange(samples_in_window_, 0), 1);
  const bool ended_full = rings.TakeWhetherARingEndedFull();
  for (Event& event : counts.run.events) {
    if (!event.Counted()) continue;
    Books books;
    uint64_t running_ns = 0;
    uint64_t expected_ns = 0;
    const auto [group, member] = Find(event.id);
    for (auto& [cpu, gain] : gains[event.id]) {
      const uint64_t stopped_ns =
          throttles.Enter(*group, *member, cpu, gain.count, gain.running_ns, event);
      // What a stopped clock has missed is known, and is unsampled.
      if (member->IsClock()) {
        gain.count = std::max(gain.count, std::min(gain.count + stopped_ns, gain.running_ns));
      } else {
        gain.running_ns -= stopped_ns;
      }
      const double factor = gain.running_ns == 0 ? 1
                                                 : static_cast<double>(gain.expected_ns) /
                                                       static_cast<double>(gain.running_ns);
      if (factor != 1) counts.scaling.Set(cpu, event.id, factor);
      books += sampled[{event.id, cpu}];
      books.total += gain.count;
      event.scaled_total += ScaleUp(gain.count, factor);
      running_ns += gain.running_ns;
      expected_ns += gain.expected_ns;
    }
    const uint64_t known = books.attributed + books.idle + books.filtered + books.lost;
    uint64_t rest = books.total - std::min(books.total, known);
    const uint64_t lost =
        ended_full && event.has_stacks ? rest : std::min(rest, ScaleUp(known, lost_share));
    books.lost += lost;
    rest -= lost;
    // Each thread has a counter of its own, and takes the rest of its last period with it.
    const uint64_t of_exits =
        is_for_tasks ? std::min(rest, exits_in_window_ * pacer.FirstPeriodOf(event.id)) : 0;
    event.total_is_targets = is_for_tasks && member->IsHardware();
    if (exits_in_window_ > 1 && of_exits * 5 > books.total)
      counts.run.warnings.push_back(
          event.name +
          ": much of it may be unsampled, because without BPF a thread "
          "that is shorter than a period gets no sample; raise -F, or set a shorter period");
    // The kernel has dropped such a clock's ticks in kernel mode, but has counted their time.
    if (options_.counters.user_mode_only && event.meaning == Meaning::kClock && slowdown == 1)
      books.filtered += rest - of_exits;
    books.unsampled = static_cast<int64_t>(books.total - books.attributed - books.idle -
                                           books.filtered - books.lost);
    event.books = books;
    SetCoverage(event, running_ns, expected_ns);
    if (event.coverage != 0) event.scaled_lost = ScaleUp(books.lost, 1 / event.coverage);
  }
  MarkSilentEvents(groups_, counts.run.events);
  exits_in_window_ = 0;
}

}  // namespace pmuagent

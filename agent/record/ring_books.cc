#include "agent/record/ring_books.h"

namespace pmuagent {

void RingBooks::Enter(std::span<const pa_delta> deltas, uint32_t cpu, uint64_t Books::*entry) {
  for (const pa_delta& delta : deltas) sampled_[{delta.evsel, cpu}].*entry += delta.value;
}

// Each thread has a clock of its own, and takes the rest of its last period with it.
uint64_t RingBooks::MostLeftByExits(const Event& event) const {
  for (const Group& group : groups_) {
    for (const Evsel& member : group.members) {
      if (member.id == event.id && member.IsClock() && options_.target.IsGivenByTasks())
        return exits_in_window_ * SamplingOf(member, options_.sampling).period;
    }
  }
  return 0;
}

// What the samples do not account for is unsampled. The kernel says only how many samples it has
// lost, so those are taken to be like the others. Until it has said so, all the rest may be lost.
void RingBooks::Close(EventSet& events, SampleRings& rings, uint32_t slowdown,
                      WindowCounts& counts) {
  auto gains = events.Read();
  auto sampled = std::exchange(sampled_, {});
  std::map<EvselId, uint64_t> throttles = rings.TakeThrottles();
  const double lost_share = static_cast<double>(rings.TakeLostSamples()) /
                            std::max<double>(std::exchange(samples_in_window_, 0), 1);
  const bool ended_full = rings.TakeWhetherARingEndedFull();
  for (Event& event : counts.run.events) {
    if (!event.Counted()) continue;
    Books books;
    uint64_t running_ns = 0;
    uint64_t expected_ns = 0;
    for (const auto& [cpu, gain] : gains[event.id]) {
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
    const uint64_t of_exits = std::min(rest, MostLeftByExits(event));
    if (exits_in_window_ > 1 && of_exits * 5 > books.total)
      counts.run.warnings.push_back(event.name +
                                    ": much of it may be unsampled, because without BPF a thread "
                                    "that is shorter than a period gets no sample; raise -F");
    // The kernel has dropped such a clock's ticks in kernel mode, but has counted their time.
    if (options_.user_mode_only && event.meaning == Meaning::kClock && slowdown == 1)
      books.filtered += rest - of_exits;
    books.unsampled = static_cast<int64_t>(books.total - books.attributed - books.idle -
                                           books.filtered - books.lost);
    event.books = books;
    event.throttles = throttles[event.id];
    SetCoverage(event, running_ns, expected_ns);
    if (event.Counted()) event.scaled_lost = ScaleUp(books.lost, 1 / event.coverage);
  }
  exits_in_window_ = 0;
}

}  // namespace pmuagent

#include "agent/collect/stat/slice_counters.h"

namespace pmuagent {

absl::StatusOr<std::unique_ptr<Counting>> SliceCounters::Open(const RecordedHost& host,
                                                              const Plan& plan,
                                                              RecordOptions options) {
  options.counters.exact = options.counters.only_totals = true;
  std::unique_ptr<SliceCounters> counters(new SliceCounters);
  ASSIGN_OR_RETURN(counters->sandbox_, Sandbox::Start());
  ASSIGN_OR_RETURN(counters->source_, BpfSource::Open(host, plan, options, *counters->sandbox_));
  return counters;
}

absl::StatusOr<std::vector<Event>> SliceCounters::Read() {
  ASSIGN_OR_RETURN(WindowCounts counts, source_->CloseWindow(*this));
  for (Event& event : counts.run.events) {
    // An uncore event belongs to no task, so all of its count stands.
    if (!std::exchange(event.has_exact, false) && event.Counted()) {
      event.books = {.total = event.books.total, .attributed = event.books.total};
      event.scaled_attributed = event.scaled_total;
    }
  }
  return std::move(counts.run.events);
}

}  // namespace pmuagent

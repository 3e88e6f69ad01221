#include "agent/collect/recorder/sample_filer.h"

namespace pmuagent {

SampleFiler::SampleFiler(const StackOptions& options, const std::vector<Event>& events)
    : step_ns_(options.step_ns) {
  for (const Event& event : events) {
    if (event.meaning == Meaning::kWait) waits_.insert(event.id);
    if (event.pmu == kAllocatorPmu && !allocated_) allocated_ = event.id;
  }
}

void SampleFiler::Add(const Part& part, RawSums& sums) const {
  const RawSums::Place place = sums.PlaceOf(part.task, part.stack);
  if (part.evsel == PA_WAKER_EVSEL || part.evsel == allocated_) sums.Name(part.name, place);
  if (part.evsel == PA_WAKER_EVSEL) return;
  Sample sum{place.task, place.stack, part.cpu, part.evsel, part.weight};
  if (step_ns_ != 0 && waits_.contains(part.evsel)) return SpreadWait(part, sum, sums);
  sums.Add(sum, {part.access, part.step, part.waker});
}

// A wait is sampled at its end, but belongs to all the steps that it has lasted. Of several in one
// sum, only the first can have begun in an earlier step.
void SampleFiler::SpreadWait(const Part& part, Sample sum, RawSums& sums) const {
  const uint64_t step_start_ns = start_ns_ + part.step * step_ns_;
  const uint64_t end_ns = part.time_ns + (part.weight.samples > 1 ? part.weight.value : 0);
  uint64_t room = std::clamp(end_ns, step_start_ns, step_start_ns + step_ns_) - step_start_ns;
  uint64_t left = part.weight.value;
  for (uint32_t step = part.step; left != 0; --step, room = step_ns_) {
    sum.weight.value = step == 0 ? left : std::min(left, room);
    if (sum.weight.value == 0) continue;
    sums.Add(sum, {kNoContext, step, part.waker});
    left -= sum.weight.value;
    sum.weight.samples = 0;
  }
}

void SampleFiler::AddLiveBlocks(const std::vector<pa_live_block>& blocks, RawSums& sums) const {
  const EvselId live = allocated_.value_or(0) + 1;
  for (const pa_live_block& block : blocks) {
    const Weight weight{block.bytes, 1};
    sums.uncounted.Add(live, weight);
    if (const auto named = sums.named.find(block.sample); named != sums.named.end()) {
      sums.Add({named->second.task, named->second.stack, kUnknownCpu, live, weight},
               {.step = StepAt(block.time_ns)});
    } else {
      sums.without_room[{kUnknownCpu, live}] += weight;
    }
  }
}

}  // namespace pmuagent

#include "agent/formats/codecs/thread_samples.h"

#include "agent/profile/model/names.h"
#include "agent/profile/view/timeline.h"

namespace pmuagent {

ThreadSamples ThreadSamples::Of(const Profile& profile, const View& view) {
  const auto is_shown = [&](EvselId id) { return std::ranges::count(view.value.ids, id) != 0; };
  const FrameNames frames(profile, view.inlined_calls, FunctionName);
  ThreadSamples samples;
  for (const Sample& sample : profile.samples) {
    if (!is_shown(sample.evsel)) continue;
    Path path;
    for (const StringView name : frames.Of(profile.stacks[sample.stack]))
      path.push_back(samples.names.Intern(std::string(name)));
    if (path.empty()) path.push_back(samples.names.Intern(kNoFrames));
    const Task& task = profile.tasks[sample.task];
    samples.threads[{task.pid, task.tid, task.comm.empty() ? kUnnamed : task.comm}]
                   [profile.step_ns != 0 ? OffsetOf(profile, sample) : 0][path] +=
        sample.weight.value;
  }
  for (const Event& event : profile.events) {
    if (is_shown(event.id) && event.scaled_lost != 0)
      samples.threads[{0, 0, kLost}][0][{samples.names.Intern(kLost)}] += event.scaled_lost;
  }
  for (uint32_t index = 0; index < profile.locations.size(); ++index) {
    if (!profile.locations[index].in_kernel) continue;
    const uint32_t name = samples.names.Find(frames.At(index).front());
    if (name != samples.names.size()) samples.in_kernel.insert(name);
  }
  return samples;
}

}  // namespace pmuagent

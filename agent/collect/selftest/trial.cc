#include "agent/collect/selftest/trial.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include <absl/cleanup/cleanup.h>

#include "agent/base/files.h"
#include "agent/base/shared_memory.h"
#include "agent/collect/perf/cpu_binding.h"
#include "agent/collect/perf/overflow_limit.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/collect/recorder/live_recording.h"
#include "agent/collect/symbolize/file_namer.h"
#include "agent/collect/symbolize/profile_builder.h"
#include "agent/plan/events/planner.h"

namespace pmuagent::selftest {
namespace {

[[noreturn]] void RunChild(int channel, int cpu, Workload workload, Truth& truth) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  char go = 0;
  const CpuBinding binding(cpu);
  if (!binding.is_bound() || read(channel, &go, 1) != 1) _exit(1);
  const uint64_t start_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID);
  workload(truth);
  truth.all_cpu_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID) - start_ns;
  _exit(write(channel, &go, 1) == 1 ? 0 : 1);
}

// On a hybrid CPU, a name also gives events for the other kinds of core.
absl::StatusOr<Plan> PlanOn(const Place& place, const std::string& events) {
  ASSIGN_OR_RETURN(Plan plan, PlanEvents(place.machine, {events}, false));
  std::erase_if(plan.groups,
                [&](const Group& group) { return !group.members[0].cpus.contains(place.cpu); });
  return plan;
}

absl::Status CheckSampled(const Place& place, const Plan& plan, const RecordOptions& options) {
  // With a clock beside them, the events are described one by one even if none of them opens.
  ASSIGN_OR_RETURN(Plan with_clock, PlanOn(place, "cpu-clock"));
  with_clock.groups[0].members[0].id = kMaxEvsels;
  with_clock.groups.insert(with_clock.groups.begin(), plan.groups.begin(), plan.groups.end());
  ASSIGN_OR_RETURN(const AcceptedPlan accepted,
                   Negotiate(place.machine, with_clock, options.counters,
                             KernelProbe(options.counters.sampling)));
  for (const Event& event : accepted.events) {
    if (event.status == EventStatus::kOk && event.has_stacks) continue;
    return absl::UnavailableError(absl::StrCat(event.requested, " cannot be sampled here",
                                               event.reason.empty() ? "" : ": ", event.reason));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Fd> OpenCounterOf(int thread, const Place& place, const std::string& event) {
  ASSIGN_OR_RETURN(Plan plan, PlanOn(place, event));
  Group& group = plan.groups.front();
  Evsel& evsel = group.members.front();
  evsel.can_sample = false;
  evsel.cpus = {place.cpu};
  group.pinned = true;
  int error = FitAsMember(KernelProbe({}), {}, evsel);
  if (error == 0) {
    perf_event_attr attr = AttrOf(group, evsel, {});
    attr.disabled = 0;
    if (Fd counter = OpenPerfEvent(attr, place.cpu, -1, thread); counter.valid()) return counter;
    error = errno;
  }
  return absl::UnavailableError(
      absl::StrCat(event, " cannot be counted here: ", std::strerror(error)));
}

absl::StatusOr<Trial> Trial::Run(const Place& place, const std::string& events,
                                 const Sampling& sampling, Workload workload,
                                 const std::string& reference) {
  ASSIGN_OR_RETURN(const Plan plan, PlanOn(place, events));
  return RunPlan(place, plan, sampling, workload, reference);
}

absl::StatusOr<Trial> Trial::RunForSamples(const Place& place, const std::string& events,
                                           const Sampling& sampling, Workload workload) {
  ASSIGN_OR_RETURN(Plan plan, PlanOn(place, events));
  ASSIGN_OR_RETURN(Trial trial, RunPlan(place, plan, sampling, workload, ""));
  const Event& first = trial.events().front();
  // The event may come in half of the workload's time.
  const double wanted =
      std::min<double>(sampling.frequency, OverflowLimit::OfHost().SafeRate() / 2) *
      static_cast<double>(trial.truth().all_cpu_ns) / 1e9 * first.coverage;
  const auto count = static_cast<double>(first.books.attributed + first.books.unsampled);
  constexpr double kShortestPeriod = 200;
  if (static_cast<double>(first.samples) >= wanted / 2 || count < wanted * kShortestPeriod)
    return trial;
  for (Evsel* evsel : EvselsOf(plan)) {
    if (evsel->requested == first.requested)
      evsel->sample_period = static_cast<uint64_t>(count / wanted) | 1;
  }
  return RunPlan(place, plan, sampling, workload, "");
}

absl::StatusOr<Trial> Trial::RunPlan(const Place& place, const Plan& plan, const Sampling& sampling,
                                     Workload workload, const std::string& reference) {
  RecordOptions options{.counters = {.cpus = CpuMap{place.cpu}, .sampling = sampling}};
  RETURN_IF_ERROR(CheckSampled(place, plan, options));

  const Fd file = MemoryFile(std::string(sizeof(Truth), '\0'));
  ASSIGN_OR_RETURN(const SharedMemory shared,
                   SharedMemory::Map(file.get(), sizeof(Truth), PROT_READ | PROT_WRITE));
  Truth& truth = shared.As<Truth>().front();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemFailure("start a workload", errno);
  const Fd channel(ends[0]);
  const pid_t child = fork();
  if (child == 0) RunChild(ends[1], place.cpu, workload, truth);
  close(ends[1]);
  if (child < 0) return SystemFailure("start a workload", errno);
  const absl::Cleanup reap = [child] {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  };

  Fd counter;
  if (!reference.empty()) {
    ASSIGN_OR_RETURN(counter, OpenCounterOf(child, place, reference));
  }
  options.needs_bpf = true;
  options.target.pids = {static_cast<uint32_t>(child)};
  ASSIGN_OR_RETURN(RecordedHost host, RecordedHost::Of(place.machine));
  ASSIGN_OR_RETURN(const LiveRecording live, LiveRecording::Open(host, plan, options));
  Recorder& recorder = *live.recorder;
  recorder.Preload({"/proc/self/exe"});
  // On a busy host, a burst of samples could fill the ring before these rules were loaded.
  recorder.PreloadOwnCodeNear(reinterpret_cast<uintptr_t>(workload));
  RETURN_IF_ERROR(recorder.Start());
  send(channel.get(), "", 1, MSG_NOSIGNAL);
  constexpr uint64_t kLongestRunNs = 60 * kNsPerSecond;
  RETURN_IF_ERROR(recorder.Run(MonotonicNs() + kLongestRunNs, {channel.get()}));
  ASSIGN_OR_RETURN(RawWindow window, recorder.Finish());
  if (truth.all_cpu_ns == 0)
    return Failure("the workload did not finish; try again when CPU ", place.cpu, " is less busy");
  Trial trial;
  trial.reference_count_ = ReadPerfEvent(counter).value_or(Reading{}).count;
  FileNamer namer(*live.sandbox, {}, false);
  trial.profile_ = BuildProfile(std::move(window), namer);
  trial.truth_ = std::make_unique<Truth>(truth);
  return trial;
}

double Trial::Sum(const Event& event, const StackFilter& filter) const {
  double sum = 0;
  for (const Sample& sample : profile_.samples) {
    if (sample.evsel == event.id && filter(profile_.stacks[sample.stack]))
      sum += static_cast<double>(sample.weight.value);
  }
  return sum;
}

double Trial::All(const Event& event) const {
  return Sum(event, [](const Stack&) { return true; });
}

double Trial::In(const Event& event, const std::string& function) const {
  return Sum(event, [&](const Stack& stack) { return FramesOf(function, stack) != 0; });
}

size_t Trial::FramesOf(const std::string& function, const Stack& stack) const {
  return std::count_if(stack.locations.begin(), stack.locations.end(), [&](uint32_t index) {
    return profile_.locations[index].calls.front().function == function;
  });
}

}  // namespace pmuagent::selftest

#include "agent/collect/sources/bpf_source.h"

#include <sys/utsname.h>

#include <algorithm>

#include "agent/base/files.h"
#include "agent/collect/perf/hook_choice.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/host_description.h"
#include "agent/collect/perf/perf_rights.h"
#include "agent/collect/sources/run_checks.h"
#include "agent/collect/tracing/call_histograms.h"
#include "agent/collect/tracing/open_waits.h"

namespace pmuagent {
namespace {

constexpr uint64_t kPeriodicWorkNs = 250 * kNsPerMs;

}  // namespace

BpfSource::BpfSource(const RecordedHost& host, const RecordOptions& options)
    : host_(host),
      options_(options),
      side_band_(options.capacities.side_band_kib, options.stacks.data_addresses) {}

absl::StatusOr<std::unique_ptr<BpfSource>> BpfSource::Open(const RecordedHost& host,
                                                           const Plan& plan,
                                                           const RecordOptions& options,
                                                           Sandbox& sandbox) {
  RETURN_IF_ERROR(RaiseDescriptorLimit(DescriptorsFor(plan, host.machine.online().size())));
  std::unique_ptr<BpfSource> source(new BpfSource(host, options));
  RETURN_IF_ERROR(source->Accept(plan));
  RETURN_IF_ERROR(source->LoadAndOpen(sandbox));
  return source;
}

absl::Status BpfSource::Accept(const Plan& plan) {
  utsname system{};
  uname(&system);
  RETURN_IF_ERROR(AsLackOfBpf(CheckPrivilege()));
  RETURN_IF_ERROR(AsLackOfBpf(CheckBtf()));
  if (!PerfRights::Find().all_tasks) return AsLackOfBpf(PermissionFailure("count on all CPUs"));
  ASSIGN_OR_RETURN(accepted_, Negotiate(host_.machine, plan, options_.counters,
                                        KernelProbe(options_.counters.sampling)));
  std::vector<std::string>& warnings = accepted_.warnings;
  if (UserReadsCanLockUp(system.release, system.version) &&
      !std::exchange(options_.stacks.frame_pointers_only, true)) {
    warnings.push_back(absl::StrCat(
        "stacks use frame pointers only, because reading user memory from BPF can lock up Linux ",
        system.release, "; update it to 6.1.36, 6.3.10 or later, or use --no-bpf"));
  }
  return absl::OkStatus();
}

absl::Status BpfSource::LoadAndOpen(Sandbox& sandbox) {
  BpfNeeds needs = NeedsOf(accepted_.groups, options_.counters.sampling);
  TargetReader reader(sandbox);
  RETURN_IF_ERROR(hooks_.Prepare(reader, needs));
  ASSIGN_OR_RETURN(bpf_, BpfObject::Load(options_, needs));
  ASSIGN_OR_RETURN(messages_, MessageRing::Open(*bpf_, "messages"));
  ASSIGN_OR_RETURN(alarms_, MessageRing::Open(*bpf_, "alarms"));
  unwind_tables_ = std::make_unique<UnwindTables>(*bpf_);
  for (const uint32_t pid : options_.target.Processes(host_.proc)) targets().AddProcess(pid);
  for (const uint32_t tid : options_.target.tids) targets().AddThread(tid);
  if (options_.target.command) targets().AddProcessAtItsExec(options_.target.command_pid);
  FollowTargetCgroup();
  RETURN_IF_ERROR(side_band_.WatchNewCpus().status());
  counter_table_ = std::make_unique<CounterTable>(*bpf_);
  counters_ = std::make_unique<CounterSet>(host_.machine, accepted_.groups, options_.counters,
                                           *counter_table_, side_band_);
  RETURN_IF_ERROR(counters_->Open());
  description_ = DescribeHost(host_.machine);
  return hooks_.Attach(*bpf_, sandbox);
}

std::vector<uint32_t> BpfSource::LiveProcesses() const {
  std::vector<uint32_t> pids = targets().Processes();
  std::erase_if(pids, [&](uint32_t pid) { return !host_.proc.LiveFolder(pid); });
  return pids;
}

absl::Status BpfSource::SetSlowdown(uint32_t slowdown) {
  options_.counters.sampling.slowdown = slowdown;
  return counters_->Resample();
}

std::vector<TracedFunction> BpfSource::ReadCalls(Profile& finished) const {
  return ReadCallHistograms(*bpf_, options_.traced_functions, finished);
}

absl::Status BpfSource::Start(uint64_t timeline_start_ns) {
  bpf_->state().started_ns = timeline_start_ns;
  RETURN_IF_ERROR(BeginOpenWaits(*bpf_));
  NoteStart();
  counters_->Start();
  next_rotation_ns_ = started_ns() + options_.counters.rotate_ns;
  next_periodic_work_ns_ = started_ns() + kPeriodicWorkNs;
  bpf_->state().traces_calls = 1;
  return absl::OkStatus();
}

absl::Status BpfSource::Run(uint64_t until_ns, const std::vector<int>& stop_fds, SumSink& sink) {
  std::vector<int> fds = stop_fds;
  fds.push_back(alarms_->fd());
  for (uint64_t now = MonotonicNs(); now < until_ns; now = MonotonicNs()) {
    if (counters_->rotates() && now >= next_rotation_ns_) {
      counters_->Rotate();
      next_rotation_ns_ = std::max(next_rotation_ns_ + options_.counters.rotate_ns,
                                   now + options_.counters.rotate_ns / 2);
    }
    const bool work_is_due = now >= next_periodic_work_ns_;
    // When both are nearly due, one wake-up serves.
    if (now + (work_is_due ? kPeriodicWorkNs : 0) >= counters_->next_hardware_pacing_ns())
      counters_->PaceHardware();
    if (work_is_due) {
      RETURN_IF_ERROR(DoPeriodicWork(sink));
      // Waking up is much of what a daemon costs.
      const bool can_wait = options_.capacities.is_frugal && !sink.wants_sums_soon();
      next_periodic_work_ns_ = now + (can_wait ? kNsPerSecond : kPeriodicWorkNs);
    }
    const uint64_t wake_ns =
        std::min({until_ns, next_periodic_work_ns_, counters_->next_hardware_pacing_ns(),
                  counters_->rotates() ? next_rotation_ns_ : until_ns});
    if (WaitUntilReadable(fds, wake_ns - now) < stop_fds.size()) break;
    alarms_->Read([](StringView) { return true; });
    counters_->AnswerAlarm();
    RETURN_IF_ERROR(KeepClocksWithinLimit());
    if (SumTablesAreHalfFull(*bpf_)) RETURN_IF_ERROR(Drain(sink));
  }
  return absl::OkStatus();
}

absl::Status BpfSource::DoPeriodicWork(SumSink& sink) {
  FollowTargetCgroup();
  RETURN_IF_ERROR(counters_->FollowHotplug());
  counters_->PaceSoftware();
  counters_->RestartThrottled();
  return sink.wants_sums_soon() ? Drain(sink) : absl::OkStatus();
}

absl::Status BpfSource::KeepClocksWithinLimit() {
  const LimitWatch& watch = counters_->watch();
  const uint64_t rate = watch.limit().SafeClockRate();
  const bool has_changed =
      watch.drops() != 0 && std::exchange(options_.counters.sampling.fastest_clock, rate) != rate;
  return has_changed ? counters_->Resample() : absl::OkStatus();
}

absl::Status BpfSource::Drain(SumSink& sink) {
  ASSIGN_OR_RETURN(DrainedSums sums, DrainSumTables(*bpf_));
  sink.AddSums(std::move(sums));
  return absl::OkStatus();
}

void BpfSource::FollowTargetCgroup() {
  if (options_.target.cgroup.empty()) return;
  const absl::StatusOr<uint64_t> id = host_.cgroups.IdOf(options_.target.cgroup);
  if (id.ok()) targets().SetCgroup(*id);
  target_cgroup_was_gone_ |= !id.ok();
}

void BpfSource::Stop() {
  bpf_->state().traces_calls = 0;
  stopped_ns_ = MonotonicNs();
  counters_->Stop();
  std::ranges::move(hooks_.Detach(*bpf_), std::back_inserter(accepted_.warnings));
}

uint64_t BpfSource::SumOverCpus(__u64 pa_scratch_status::*count) const {
  uint64_t sum = 0;
  for (const pa_scratch_status& status : bpf_->scratch_statuses()) sum += status.*count;
  return sum;
}

AgentCounts BpfSource::TakeAgentCounts() {
  const AgentCounts so_far{
      .samples_finished_in_kernel = samples_finished(),
      .samples_cut_for_lack_of_room = SumOverCpus(&pa_scratch_status::cut_for_lack_of_room),
      .samples_cut_for_busy_ring = SumOverCpus(&pa_scratch_status::cut_for_busy_ring),
      .samples_cut_in_kernel_entry = SumOverCpus(&pa_scratch_status::cut_in_kernel_entry),
      .samples_lost_to_busy_map = bpf_->state().busy_maps,
      .context_switches_missed = bpf_->state().missed_switches,
      .sample_rate_limit_drops = counters_->watch().drops()};
  AgentCounts counts = so_far;
  for (const auto& [name, count] : kAgentCounts) counts.*count -= reported_counts_.*count;
  reported_counts_ = so_far;
  return counts;
}

// The counters are read before the drain, so that a slow drain does not add to this window's
// totals.
absl::StatusOr<WindowCounts> BpfSource::CloseWindow(SumSink& sink) {
  if (stopped_ns_ == 0) counter_table_->EndTimeSlices(side_band_.cpus());
  WindowCounts counts = EndWindow();
  counts.events_with_hooks = EventsWithHooks(accepted_.groups);
  counts.own_kernel_code = bpf_->CodeRanges();
  CounterSet::Corrections corrections = counters_->ReadBooks(counts.run.events);
  RETURN_IF_ERROR(Drain(sink));
  counts.run.agent = TakeAgentCounts();
  if (bpf_->settings().follows_allocations != 0)
    counts.live_blocks = ReadLiveBlocks(*bpf_, counts.run.warnings);
  counts.scaling = std::move(corrections.scaling);
  if (options_.counters.exact) counts.exact_lost = std::move(corrections.exact_lost);
  const uint64_t waits = bpf_->state().waits_without_room;
  counts.limits = {.waits = waits - std::exchange(reported_waits_without_room_, waits),
                   .target_cgroup_was_gone = std::exchange(target_cgroup_was_gone_, false),
                   .sample_rate_limit_at_start = counters_->watch().at_start(),
                   .sample_rate_limit = counters_->watch().limit().per_second};
  return counts;
}

bool BpfSource::ReadSamples(SampleSink& sink, uint64_t until_ns) {
  constexpr uint64_t kLongestReadNs = 20 * kNsPerMs;
  const uint64_t deadline_ns = MonotonicNs() + kLongestReadNs;
  uint64_t latest_ns = 0;
  const bool stopped_early = messages_->Read([&](StringView message) {
    latest_ns = DeliverMessage(message, sink);
    return latest_ns <= until_ns && MonotonicNs() < deadline_ns;
  });
  return stopped_early && latest_ns <= until_ns;
}

absl::Status BpfSource::ReadOpenWaits(SampleSink& sink, TargetReader& reader) {
  return VisitOpenWaits(
      *bpf_, host_.proc, reader, [&](pa_sample& sample) { sink.AddInterpretedFrames(sample); },
      [&](const pa_sample& sample, const StackCopy& copy) { sink.AddOpenWait(sample, copy); });
}

KernelNames BpfSource::NamesOfKernel(const std::vector<TransientKernelCode>& transient) const {
  const auto print = [&bpf = *bpf_](uint64_t address) -> std::string {
    return bpf.Run("name_kernel_address", address) == 0 ? bpf.state().kernel_name : "";
  };
  return {host_.proc.root() + "/kallsyms", print, transient};
}

}  // namespace pmuagent

#include "agent/collect/recorder.h"

#include <poll.h>
#include <sys/utsname.h>

#include <algorithm>

#include "agent/collect/call_histograms.h"
#include "agent/collect/caveats.h"
#include "agent/collect/hook_choice.h"
#include "agent/collect/host_checks.h"
#include "agent/collect/host_description.h"
#include "agent/collect/memory_limit.h"
#include "agent/collect/open_waits.h"
#include "agent/collect/profile_builder.h"
#include "agent/collect/run_checks.h"

namespace pmuagent {
namespace {

constexpr uint64_t kHousekeepingNs = 250 * kNsPerMs;

}  // namespace

Recorder::Recorder(const Machine& machine, const RecordOptions& options, ProcFs proc)
    : machine_(machine),
      options_(options),
      proc_(std::move(proc)),
      processes_(proc_),
      side_band_(processes_, cgroups_, options.capacities.side_band_kib) {}

absl::StatusOr<std::unique_ptr<Recorder>> Recorder::Open(const Machine& machine, const Plan& plan,
                                                         const RecordOptions& options) {
  RETURN_IF_ERROR(RaiseDescriptorLimit(DescriptorsFor(plan, machine.online().size())));
  ASSIGN_OR_RETURN(ProcFs proc, ProcFs::OfThisNamespace());
  std::unique_ptr<Recorder> recorder(new Recorder(machine, options, std::move(proc)));
  RETURN_IF_ERROR(recorder->Agree(plan));
  RETURN_IF_ERROR(recorder->LoadAndOpen());
  return recorder;
}

absl::Status Recorder::Agree(const Plan& plan) {
  utsname host{};
  uname(&host);
  RETURN_IF_ERROR(CheckKernelVersion(host.release));
  RETURN_IF_ERROR(CheckPrivilege());
  RETURN_IF_ERROR(CheckBtf());
  ASSIGN_OR_RETURN(agreement_, Negotiate(machine_, plan, options_, KernelProbe(options_.sampling)));
  std::vector<std::string>& warnings = agreement_.warnings;
  warnings.insert(warnings.begin(), plan.warnings.begin(), plan.warnings.end());
  if (UserReadsCanLockUp(host.release, host.version) &&
      !std::exchange(options_.frame_pointers_only, true)) {
    warnings.push_back(absl::StrCat(
        "stacks use frame pointers only, because reading user memory from BPF can lock up Linux ",
        host.release, "; update it to 6.1.36, 6.3.10 or later"));
  }
  return absl::OkStatus();
}

absl::Status Recorder::LoadAndOpen() {
  SamplerNeeds needs = NeedsOf(agreement_.groups, options_.sampling);
  RETURN_IF_ERROR(hooks_.Prepare(needs));
  agreement_.warnings.insert(agreement_.warnings.end(), hooks_.warnings().begin(),
                             hooks_.warnings().end());
  ASSIGN_OR_RETURN(sampler_, Sampler::Load(options_, needs));
  for (const uint32_t pid : options_.target.pids) sampler_->ListProcess(pid);
  for (const uint32_t tid : options_.target.tids) sampler_->ListThread(tid);
  FollowTargetCgroup();
  RETURN_IF_ERROR(side_band_.WatchNewCpus().status());
  if (options_.keep_cgroup) cgroups_.Scan();
  finisher_.emplace(proc_, processes_, side_band_, *sampler_);
  finisher_->PreloadCommonLibraries();
  for (const std::string& path : hooks_.probed_files()) finisher_->Preload(path);
  RETURN_IF_ERROR(
      counters_.emplace(machine_, agreement_.groups, options_, *sampler_, side_band_).Open());
  return hooks_.Attach(*sampler_);
}

void Recorder::ExpectCommand(uint32_t pid, const std::string& program) {
  sampler_->ListAtItsExec(pid);
  Preload(program);
}

std::vector<uint32_t> Recorder::LiveProcesses() const {
  std::vector<uint32_t> pids = sampler_->ListedProcesses();
  std::erase_if(pids, [&](uint32_t pid) { return !proc_.LiveFolder(pid); });
  return pids;
}

absl::Status Recorder::Start() {
  RETURN_IF_ERROR(TakeOpenWaits(false));
  BeginWindow();
  host_ = DescribeHost(machine_);
  window_start_ns_ = started_ns_ = MonotonicNs();
  counters_->Start();
  next_rotation_ns_ = started_ns_ + options_.rotate_ns;
  next_housekeeping_ns_ = started_ns_ + kHousekeepingNs;
  sampler_->TraceCalls(true);
  return absl::OkStatus();
}

absl::Status Recorder::Run(uint64_t until_ns, const std::vector<int>& fds) {
  for (;;) {
    const uint64_t now = MonotonicNs();
    if (now >= until_ns) return absl::OkStatus();
    if (counters_->rotates() && now >= next_rotation_ns_) {
      counters_->Rotate();
      next_rotation_ns_ =
          std::max(next_rotation_ns_ + options_.rotate_ns, now + options_.rotate_ns / 2);
    }
    const bool keeps_house = now >= next_housekeeping_ns_;
    // When both are nearly due, one wake-up serves.
    if (now + (keeps_house ? kHousekeepingNs : 0) >= counters_->next_hardware_pacing_ns())
      counters_->PaceHardware();
    if (keeps_house) {
      RETURN_IF_ERROR(KeepHouse());
      // Waking up is much of what a daemon costs. A JIT's names go stale, though.
      next_housekeeping_ns_ =
          now + (options_.window_ns != 0 && !jit_.tracks_any() ? kNsPerSecond : kHousekeepingNs);
    }
    const uint64_t wait_ns =
        std::min({until_ns, next_housekeeping_ns_, counters_->next_hardware_pacing_ns(),
                  counters_->rotates() ? next_rotation_ns_ : until_ns}) -
        now;
    std::vector<pollfd> watched;
    for (const std::vector<int>& some : {fds, side_band_.fds(), {sampler_->message_fd()}}) {
      for (const int fd : some) watched.push_back({fd, POLLIN, 0});
    }
    const timespec timeout{static_cast<time_t>(wait_ns / kNsPerSecond),
                           static_cast<long>(wait_ns % kNsPerSecond)};
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
    for (size_t index = 0; index < fds.size(); ++index) {
      if (watched[index].revents != 0) return absl::OkStatus();
    }
    counters_->EndFloods();
    side_band_.CatchUp();
    RETURN_IF_ERROR(ReadMessages());
  }
}

// Naming and writing the stacks takes a few times their memory, and far more for an exact total.
void Recorder::BeginWindow() {
  constexpr uint64_t kMib = 1 << 20;
  const uint64_t usual =
      options_.window_ns != 0 ? (16 + machine_.online().size() / 2) * kMib : 256 * kMib;
  raw_ = {.most_bytes = options_.capacities.stack_mib != 0 ? options_.capacities.stack_mib * kMib
                                                           : std::min(usual, MemoryLimit() / 8)};
  constexpr uint64_t kBytesPerExactTotal = 2048;
  raw_.most_exact_processes = raw_.most_bytes / kBytesPerExactTotal / agreement_.events.size();
  target_cgroup_was_gone_ = false;
}

void Recorder::FinishSample(const pa_sample& sample, const StackCopy& copy) {
  FinishedStack finished = finisher_->Finish(sample, copy);
  jit_.Pin(sample.task, finished.frames);
  for (const pa_delta& delta : std::span(sample.deltas, sample.delta_count)) {
    raw_.Add(sample.task, {finished.frames, finished.complete}, sample.cpu, delta.evsel,
             {delta.value, 1});
  }
  ++misses_;
}

absl::Status Recorder::ReadMessages() {
  sampler_->ReadMessages(
      {[&](const pa_sample& sample, const StackCopy& copy) { FinishSample(sample, copy); },
       [&](const pa_task& task) { jit_.Track(task); },
       [&](const pa_python_code& code) { python_.Add(code); }});
  counters_->EndFloods();
  return sampler_->wants_drain() ? Drain() : absl::OkStatus();
}

// What has passed of a wait before the start does not count.
absl::Status Recorder::TakeOpenWaits(bool counts) {
  if (sampler_->settings().follows_waits == 0) return absl::OkStatus();
  return VisitOpenWaits(*sampler_, proc_, [&](const pa_sample& sample, const StackCopy& copy) {
    if (!counts) return;
    FinishSample(sample, copy);
    for (const pa_delta& delta : std::span(sample.deltas, sample.delta_count))
      raw_.open_waits.Add(delta.evsel, {delta.value, 1});
  });
}

absl::Status Recorder::Drain() {
  jit_.UpdateMaps();
  return sampler_->Drain([&](const pa_sum_key& key, const pa_sum& sum,
                             std::span<const uint64_t> frames, bool complete) {
    if (key.stack_id == PA_EXACT_STACK_ID) return raw_.AddExact(key, sum);
    std::vector<uint64_t> pinned(frames.begin(), frames.end());
    jit_.Pin(key.task, pinned);
    raw_.Add(key.task, {std::move(pinned), complete}, key.cpu, key.evsel, {sum.value, sum.samples});
  });
}

void Recorder::FollowTargetCgroup() {
  if (options_.target.cgroup.empty()) return;
  const absl::StatusOr<uint64_t> id = cgroups_.IdOf(options_.target.cgroup);
  if (id.ok()) sampler_->SetTargetCgroup(*id);
  target_cgroup_was_gone_ |= !id.ok();
}

absl::Status Recorder::KeepHouse() {
  FollowTargetCgroup();
  RETURN_IF_ERROR(counters_->FollowHotplug());
  counters_->PaceSoftware();
  // BPF's request is lost if the ring was full; and a JIT may soon use its addresses for other
  // code.
  if (sampler_->wants_drain() || jit_.tracks_any()) RETURN_IF_ERROR(Drain());
  const uint64_t now = MonotonicNs();
  if (!sampler_->has_messages()) processes_.ForgetBefore(now - kHousekeepingNs);
  return absl::OkStatus();
}

absl::Status Recorder::SetSlowdown(uint32_t slowdown) {
  options_.sampling.slowdown = slowdown;
  return counters_->Resample();
}

// While the counters run, messages may come as fast as they are read.
absl::Status Recorder::TakeEverything() {
  side_band_.CatchUp();
  RETURN_IF_ERROR(Drain());
  for (int round = 0; round < 50 && sampler_->has_messages(); ++round)
    RETURN_IF_ERROR(ReadMessages());
  return absl::OkStatus();
}

absl::StatusOr<Profile> Recorder::CutWindow() {
  if (finisher_->binaries().next_id() > PA_MAX_FILE_ID / 16 * 15) {
    return Failure(
        "more than 15 million binaries have run, and there are no ids for more; start the daemon "
        "again");
  }
  RETURN_IF_ERROR(TakeOpenWaits(true));
  sampler_->EndTimeSlices(side_band_.cpus());
  window_end_ns_ = MonotonicNs();
  RETURN_IF_ERROR(TakeEverything());
  Profile profile = Finish();

  std::set<uint32_t> used;
  for (uint32_t stack = 0; stack < raw_.stacks.size(); ++stack) {
    for (const uint64_t frame : raw_.stacks[stack].first) {
      if (pa_frame_source(frame) <= PA_MAX_FILE_ID) used.insert(pa_frame_file(frame));
    }
  }
  BeginWindow();
  finisher_->Retire(used);
  jit_.Forget();
  if (python_.Age()) sampler_->ForgetAnnouncements();
  cgroups_.ForgetRemoved();
  return profile;
}

absl::Status Recorder::Stop() {
  sampler_->TraceCalls(false);
  RETURN_IF_ERROR(TakeOpenWaits(true));
  window_end_ns_ = MonotonicNs();
  counters_->Stop();
  hooks_.Detach();
  side_band_.CatchUp();
  while (sampler_->has_messages()) RETURN_IF_ERROR(ReadMessages());
  return Drain();
}

AgentCounts Recorder::TakeAgentCounts() {
  AgentCounts counts = sampler_->Counts();
  counts.samples_finished_in_agent = misses_;
  counts.rule_chunks_loaded = finisher_->chunks_loaded();
  counts.side_band_losses = side_band_.losses();
  counts.sample_rate_limit_drops = counters_->sample_rate_limit().drops;
  const AgentCounts before = std::exchange(reported_counts_, counts);
  for (const auto& [name, count] : kAgentCounts) counts.*count -= before.*count;
  return counts;
}

Profile Recorder::Finish() {
  // Windows meet exactly, unless the wall clock has been set.
  const uint64_t offset_ns = ReadClockNs(CLOCK_REALTIME) - MonotonicNs();
  if (std::abs(static_cast<int64_t>(offset_ns - wall_offset_ns_)) >
      static_cast<int64_t>(100 * kNsPerMs))
    wall_offset_ns_ = offset_ns;
  Profile profile{.start_ns = window_start_ns_ + wall_offset_ns_,
                  .end_ns = window_end_ns_ + wall_offset_ns_,
                  .duration_ns = window_end_ns_ - window_start_ns_,
                  .events = agreement_.events,
                  .hosts = {host_},
                  .agent = TakeAgentCounts(),
                  .warnings = agreement_.warnings};
  window_start_ns_ = window_end_ns_;
  const Settlement settlement = counters_->Settle(profile.events);
  SettleSamples(raw_, settlement.factors, options_.window_ns != 0, profile.events);
  for (Event& event : profile.events) {
    event.duration_ns = event.Counted() ? profile.duration_ns : 0;
    event.has_exact &= event.Counted();
    // A group whose turn came just as the window closed may have a sample and no time in it.
    if (event.samples != 0 && !event.Counted()) event.status = EventStatus::kOk;
  }
  profile.warnings.insert(profile.warnings.end(), finisher_->warnings().begin(),
                          finisher_->warnings().end());
  jit_.UpdateMaps();
  const KernelNames kernel(
      proc_.root() + "/kallsyms",
      [&](uint64_t address) { return sampler_->NameKernelAddress(address); },
      side_band_.TakeKernelCode());
  BuildProfile(raw_, settlement.factors,
               {finisher_->binaries(), kernel, jit_, python_,
                options_.keep_cgroup ? &cgroups_ : nullptr, options_.naming},
               profile);
  TrimHookFrames(EventsWithHooks(agreement_.groups), profile);
  if (options_.exact)
    AddExactCounts(raw_, settlement.factors, settlement.exact_lost, cgroups_, profile);
  const uint64_t waits_before =
      std::exchange(reported_waits_without_room_, sampler_->waits_without_room());
  const LimitsMet limits{.jit_names = jit_.passed_a_limit(),
                         .binaries = finisher_->binaries().is_full(),
                         .waits = reported_waits_without_room_ - waits_before,
                         .stacks = !raw_.without_room.empty(),
                         .exact_processes = raw_.exact.contains(RawProfile::kOtherProcesses),
                         .cgroup_namespace = cgroups_.met_one_outside_the_mount(),
                         .target_cgroup_was_gone = target_cgroup_was_gone_,
                         .sample_rate_limit_at_start = counters_->sample_rate_limit().at_start,
                         .is_one_of_many = options_.window_ns != 0};
  for (std::string& caveat : FindCaveats(profile, limits))
    profile.warnings.push_back(std::move(caveat));
  return profile;
}

std::vector<TracedFunction> Recorder::ReadCalls(Profile& finished) const {
  return ReadCallHistograms(*sampler_, options_.traced_functions, finished);
}

}  // namespace pmuagent

#include "agent/collect/recorder/window_builder.h"

#include <algorithm>

#include "agent/collect/recorder/memory_limit.h"
#include "agent/target/process/mapped_files.h"
#include "agent/target/runtimes/name_budget.h"

namespace pmuagent {
namespace {

// Naming and writing the stacks takes a few times their memory.
uint64_t BytesForStacks(const RecordOptions& options, size_t cpus) {
  constexpr uint64_t kMib = 1 << 20;
  if (options.capacities.stack_mib != 0) return options.capacities.stack_mib * kMib;
  return std::min((options.capacities.is_frugal ? 16 + cpus / 2 : 256) * kMib, MemoryLimit() / 16);
}

// Enters in the books what only the agent knows: open waits, live blocks, and counts that it had no
// room for.
void CompleteBooks(RawWindow& window, bool is_one_of_many) {
  const RawSums& sums = window.sums;
  std::map<EvselId, Weight> received;
  for (const Sample& sum : sums.sums.all()) received[sum.evsel] += sum.weight;
  for (Event& event : window.run.events) {
    const uint64_t uncounted = sums.uncounted[event.id].value;
    event.books += {.total = uncounted, .attributed = uncounted};
    event.scaled_total += uncounted;
    event.samples = received[event.id].samples;
    for (const auto& [key, weight] : sums.without_room) {
      if (key.second != event.id) continue;
      event.books += {.attributed = -weight.value, .lost = weight.value};
      event.scaled_lost += window.scaling.Apply(weight.value, key.first, event.id);
    }
    event.duration_ns = event.Counted() ? window.run.duration_ns : 0;
    event.has_exact &= event.Counted();
    // A group whose turn came just as the window closed may have a sample and no time in it.
    if (event.samples != 0 && !event.Counted()) event.status = EventStatus::kOk;
    if (!is_one_of_many) continue;
    // The counters and the samples are not read at the same instant. A sample taken in between
    // counts as attributed in the window that has its stack, and `unsampled` takes up the
    // difference in both windows.
    const uint64_t elsewhere = event.books.attributed - received[event.id].value;
    event.books += {.attributed = -elsewhere, .unsampled = static_cast<int64_t>(elsewhere)};
  }
}

}  // namespace

WindowBuilder::WindowBuilder(RecordedHost& host, SampleSource& source, Sandbox& sandbox,
                             const RecordOptions& options, const std::vector<Event>& events)
    : host_(host),
      source_(source),
      sandbox_(sandbox),
      has_many_windows_(options.has_windows),
      keeps_cgroups_(options.stacks.keep_cgroup),
      keeps_data_(options.stacks.data_addresses),
      event_count_(events.size()),
      step_ns_(options.stacks.step_ns),
      filer_(options.stacks, events),
      most_bytes_(BytesForStacks(options, host.machine.online().size())),
      reader_(sandbox),
      tracker_(host.proc, host.cgroups, source, reader_, keeps_data_),
      loader_(host.proc, tracker_.processes(), reader_, source.unwind_tables()),
      runtimes_(host.proc, reader_),
      jits_(host.proc, reader_, tracker_, loader_, runtimes_, source.unwind_tables()),
      finisher_(host.proc, reader_, tracker_, loader_, jits_),
      interpreters_(host.proc, reader_, tracker_, loader_),
      sums_(NewSums()),
      wants_sums_soon_(keeps_data_) {
  if (keeps_cgroups_) host_.cgroups.Scan();
}

void WindowBuilder::PreloadRuntimes(const std::vector<uint32_t>& pids) {
  for (const uint32_t pid :
       std::span(pids).first(std::min<size_t>(pids.size(), PA_MAX_PRELOADED_PROCESSES))) {
    Process process{.pid = pid};
    process.FillGaps(ReadMappings(reader_, host_.proc, pid));
    process.has_older_mappings = false;
    interpreters_.Preload(process);
    jits_.Preload(process);
  }
}

RawSums WindowBuilder::NewSums() const {
  constexpr uint64_t kBytesPerExactTotal = 2048;
  return {.most_bytes = most_bytes_,
          .most_exact_processes = most_bytes_ / kBytesPerExactTotal / event_count_,
          .has_timeline = step_ns_ != 0};
}

uint32_t WindowBuilder::AddAccess(uint32_t pid, uint64_t data, uint64_t offsets, uint64_t time_ns) {
  if (data == 0 || offsets == 0) return kNoContext;
  const uint64_t line = data / PA_CACHE_LINE_BYTES * PA_CACHE_LINE_BYTES;
  Process& process = tracker_.processes().Find(pid, time_ns);
  tracker_.LearnOlderMappings(process);
  DataPlace place =
      FindDataPlace(process, line + std::countr_zero(offsets), time_ns, [&](MappedFile& code) {
        const TargetFile* file = loader_.files().Resolve(process, code).file;
        return file != nullptr ? file->segments : std::vector<LoadSegment>{};
      });
  if (place.code == nullptr && (data & PA_DATA_IS_IN_STACK) != 0) place.region = "[stack]";
  if (place.code == nullptr && (data & PA_DATA_IS_IN_HEAP) != 0) place.region = "[heap]";
  return sums_.accesses.Add(place, place.code != nullptr ? place.code->file_id : 0, line, offsets,
                            (data & PA_DATA_IS_LOAD) != 0);
}

void WindowBuilder::AddSums(const DrainedSums& drained) {
  if (keeps_data_) tracker_.CatchUp();
  runtimes_.Refresh(MonotonicNs() + 50 * kNsPerMs);  // Misses wait meanwhile.
  for (const DrainedSums::Entry& entry : drained.entries) {
    const auto& [key, sum, first_word, context] = entry;
    if (key.stack_id == PA_EXACT_STACK_ID) {
      sums_.AddExact(key, sum);
      continue;
    }
    const std::span<const uint64_t> frames = drained.FramesOf(entry);
    RawSums::RawStack stack{{frames.begin(), frames.end()},
                            static_cast<pa_cut_reason>(drained.HeaderOf(entry).cut)};
    runtimes_.MakeLasting(stack.frames, key.task, sum.first_ns);
    filer_.Add({key.task,
                stack,
                key.cpu,
                key.evsel,
                {sum.value, sum.samples},
                sum.first_ns,
                key.step,
                pa_sample_id(&key.task, key.stack_id),
                AddAccess(key.task.pid, context.data, sum.data_offsets, sum.first_ns),
                context.waker},
               sums_);
  }
}

void WindowBuilder::AddSample(const pa_sample& sample, const StackCopy& copy) {
  RawSums::RawStack stack = finisher_.Finish(sample, copy);
  if (const UnwindTables* tables = source_.unwind_tables()) interpreters_.Publish(sample, *tables);
  runtimes_.MakeLasting(stack.frames, sample.task, sample.time_ns);
  uint32_t access =
      AddAccess(sample.task.pid, sample.context.data, sample.data_offsets, sample.time_ns);
  for (const pa_delta& delta : std::span(sample.deltas, sample.delta_count))
    filer_.Add({sample.task,
                stack,
                sample.cpu,
                static_cast<EvselId>(delta.evsel),
                {delta.value, 1},
                sample.time_ns,
                filer_.StepAt(sample.time_ns),
                pa_sample_id(&sample.task, sample.time_ns),
                std::exchange(access, kNoContext),
                sample.context.waker},
               sums_);
  ++samples_finished_;
}

void WindowBuilder::AddOpenWait(const pa_sample& sample, const StackCopy& copy) {
  AddSample(sample, copy);
  for (const pa_delta& delta : std::span(sample.deltas, sample.delta_count))
    sums_.uncounted.Add(delta.evsel, {delta.value, 1});
}

void WindowBuilder::AddInterpretedFrames(pa_sample& sample) {
  interpreters_.ReadBlockedThread(sample, runtimes_);
}

void WindowBuilder::AddRuntimeMessage(uint64_t kind, StringView message) {
  if (Runtime* runtime = runtimes_.Of(kind)) runtime->OnMessage(message);
}

uint64_t WindowBuilder::ReadSamples() {
  constexpr uint64_t kCleanupNs = 250 * kNsPerMs;
  const uint64_t now = MonotonicNs();
  tracker_.CatchUp();
  jits_.ForgetChanged();
  const bool has_more = source_.ReadSamples(*this, UINT64_MAX);
  for (const auto& runtime : runtimes_.all()) {
    runtime->AfterMessages();
    for (const uint64_t id : runtime->TakeIdsToRetry()) {
      if (const UnwindTables* tables = source_.unwind_tables()) tables->ForgetAnnouncement(id);
    }
  }
  wants_sums_soon_ = keeps_data_ || runtimes_.needs_refreshing();
  if (has_more) return 0;
  // Every sample from before `now` has been finished, so none can ask for older mappings.
  if (now >= next_cleanup_ns_) {
    // The sums that BPF still holds need the mappings too, if they have data addresses.
    tracker_.processes().ForgetBefore(now - (keeps_data_ ? 2 * kNsPerSecond : kCleanupNs),
                                      host_.proc);
    next_cleanup_ns_ = now + (has_many_windows_ ? kNsPerSecond : kCleanupNs);
  }
  // A daemon does so between its windows.
  if (!has_many_windows_ && now >= next_retry_ns_) {
    loader_.AskAgain();
    next_retry_ns_ = now + 5 * kNsPerSecond;
  }
  return has_many_windows_ ? 5 * kNsPerSecond : kCleanupNs;
}

void WindowBuilder::AddWhatFramesReferTo(RawWindow& window) {
  NameBudget budget;
  for (const uint64_t frame : window.sums.frames.all()) {
    if (const Runtime* runtime = runtimes_.Of(pa_frame_kind_of(frame)))
      budget.Admit((window.runtime_frames[frame] = runtime->NameOf(frame)).name);
  }
  if (budget.has_refused())
    window.run.warnings.emplace_back(
        "some frames have no names, because their names are too many or too long");
  for (const uint32_t id : window.sums.Files()) {
    if (auto file = loader_.files().Share(id)) window.files[id] = std::move(file);
  }
  window.kernel = source_.NamesOfKernel(tracker_.TakeKernelCode());
}

void WindowBuilder::AddCgroupPaths(RawWindow& window) {
  const auto add = [&](uint64_t id) {
    if (!window.cgroup_paths.contains(id)) window.cgroup_paths[id] = host_.cgroups.PathOf(id);
  };
  for (uint32_t task = 0; task < window.sums.tasks.size(); ++task)
    add(std::get<3>(window.sums.tasks[task]));
  for (const auto& [id, process] : window.sums.exact) {
    for (const auto& [key, value] : process.counts) add(std::get<0>(key));
  }
}

// Each thing is let go of in two steps, so that the samples which were on their way at the first
// can still use it. The second step therefore waits for a window that ended after the first, which
// is not the next one if this thread is late.
void WindowBuilder::ForgetUnused(const RawWindow& closed, uint64_t end_ns) {
  if (end_ns <= forgot_ns_) return;
  forgot_ns_ = MonotonicNs();
  for (const auto& runtime : runtimes_.all()) {
    if (runtime->ForgetUnused() && source_.unwind_tables() != nullptr)
      source_.unwind_tables()->ForgetAnnouncements();
  }
  std::set<uint32_t> used;
  for (const auto& [id, file] : closed.files) used.insert(id);
  loader_.CloseIdleFiles(used);
  host_.cgroups.ForgetRemoved();
}

absl::StatusOr<RawWindow> WindowBuilder::Close(WindowCounts counts, const DroppedSums& dropped) {
  if (loader_.files().next_id() > PA_MAX_FILE_ID / 16 * 15) {
    return Failure(
        "more than 15 million binaries have run, and there are no ids for more; start "
        "the daemon again");
  }
  while (source_.ReadSamples(*this, counts.end_ns)) {
  }
  tracker_.CatchUp();
  for (const auto& runtime : runtimes_.all()) runtime->AfterMessages();
  runtimes_.Refresh(UINT64_MAX);
  filer_.AddLiveBlocks(counts.live_blocks, sums_);
  counts.run.step_ns = step_ns_;
  RawWindow window{std::move(counts.run),
                   std::exchange(sums_, NewSums()),
                   std::move(counts.scaling),
                   std::move(counts.exact_lost),
                   std::move(counts.events_with_hooks),
                   std::move(counts.own_kernel_code)};
  LimitsMet& limits = counts.limits;
  limits.stacks = !window.sums.without_room.empty();
  limits.unwinder_behind = !dropped.empty();
  for (const auto& [key, weight] : dropped) window.sums.without_room[key] += weight;
  CompleteBooks(window, has_many_windows_);
  AddWhatFramesReferTo(window);
  if (keeps_cgroups_) AddCgroupPaths(window);

  AgentCounts& agent = window.run.agent;
  agent.samples_finished_in_agent =
      samples_finished_ - std::exchange(reported_samples_, samples_finished_);
  agent.rule_chunks_loaded = loader_.TakeChunksLoaded();
  agent.side_band_losses = tracker_.TakeLosses();
  const uint64_t stalls = sandbox_.stalls().failed_calls();
  agent.reads_given_up = stalls - std::exchange(reported_stalls_, stalls);
  limits.binaries = std::ranges::any_of(
      window.files, [](const auto& file) { return file.second->found_no_room; });
  limits.exact_processes = window.sums.exact.contains(RawSums::kOtherProcesses);
  limits.cgroup_namespace = host_.cgroups.met_one_outside_the_mount();
  limits.is_one_of_many = has_many_windows_;
  std::vector<std::string>& warnings = window.run.warnings;
  warnings.insert(warnings.end(), loader_.warnings().begin(), loader_.warnings().end());
  for (std::string& caveat : FindCaveats(window.run, limits)) warnings.push_back(std::move(caveat));
  for (const auto& runtime : runtimes_.all()) runtime->EndWindow(warnings);
  if (has_many_windows_) ForgetUnused(window, counts.end_ns);
  return window;
}

}  // namespace pmuagent

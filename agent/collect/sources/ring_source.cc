#include "agent/collect/sources/ring_source.h"

#include <fnmatch.h>

#include "agent/base/files.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/host_description.h"
#include "agent/collect/perf/perf_rights.h"
#include "agent/collect/sources/copied_sample.h"
#include "agent/target/symbols/kallsyms.h"

namespace pmuagent {
namespace {

// Without BPF a tracepoint is an event like any other, with a sample for each hit.
void SampleTracepoints(Plan& plan, const Sampling& usual) {
  for (Group& group : plan.groups) {
    for (Evsel& member : group.members) {
      if (member.hook != Hook::kTracepoint) continue;
      member.sample_period = SamplingOf(member, usual).period;
      member.hook = Hook::kNone;
    }
  }
}

std::string DescribeFallback(const absl::Status& why_no_bpf, bool user_mode_only) {
  return absl::StrCat(
      "BPF cannot be used (", CauseOf(why_no_bpf),
      "), so this is --no-bpf: it copies each sample's stack, which can double the CPU "
      "time, and it shows an interpreter's C functions but not its scripts",
      user_mode_only ? ", nor any time in the kernel" : "",
      "; `pmuagent doctor` says what BPF needs");
}

}  // namespace

RingSource::RingSource(const RecordedHost& host, const RecordOptions& options)
    : host_(host),
      options_(options),
      side_band_(options.capacities.side_band_kib, options.stacks.data_addresses),
      rings_(options_, options.stacks.keep_cgroup && !host.cgroups.perf_events_are_of_v1()) {}

absl::StatusOr<std::unique_ptr<RingSource>> RingSource::Open(const RecordedHost& host,
                                                             const Plan& plan,
                                                             const RecordOptions& options,
                                                             const absl::Status& why_no_bpf) {
  std::unique_ptr<RingSource> source(new RingSource(host, options));
  RETURN_IF_ERROR(source->Accept(plan, why_no_bpf));
  RETURN_IF_ERROR(source->OpenEvents());
  source->description_ = DescribeHost(host.machine);
  return source;
}

absl::Status RingSource::Accept(Plan plan, const absl::Status& why_no_bpf) {
  const Target& target = options_.target;
  const PerfRights rights = PerfRights::Find();
  RETURN_IF_ERROR(rights.Check(!target.IsGivenByTasks()));
  options_.counters.user_mode_only = !rights.kernel_mode;
  SampleTracepoints(plan, options_.counters.sampling);
  const bool reads_groups =
      !target.IsGivenByTasks() || !target.tids.empty() || SampleRings::CanReadInheritedGroups();
  for (Group& group : plan.groups) {
    if (!reads_groups && std::exchange(group.leader_reads_all, false))
      plan.warnings.push_back(absl::StrCat("the members of ", group.members.front().name,
                                           "'s group sample on their own, because without BPF :S "
                                           "needs Linux 6.12, --tid or the whole host"));
  }
  ASSIGN_OR_RETURN(accepted_,
                   Negotiate(host_.machine, plan, options_.counters,
                             KernelProbe(options_.counters.sampling, target.IsGivenByTasks())));
  // A task's or a cgroup's clock does not run on an idle CPU.
  if (ThrottlesWholeGroups() && !target.IsGivenByTasks() && target.cgroup.empty() &&
      !options_.counters.strict)
    SetClocksApart(accepted_.groups);
  std::vector<std::string>& warnings = accepted_.warnings;
  if (!why_no_bpf.ok()) {
    warnings.insert(warnings.begin(),
                    DescribeFallback(why_no_bpf, options_.counters.user_mode_only));
  } else if (options_.counters.user_mode_only) {
    warnings.insert(warnings.begin(), kOnlyUserMode);
  }
  if (reads_groups) return absl::OkStatus();
  rings_.ReadNoGroups();
  for (Event& event : accepted_.events) {
    if (!std::exchange(event.read_by_leader, false)) continue;
    event.has_stacks = false;
    warnings.push_back(event.name +
                       " is only counted, because without BPF its stacks need Linux 6.12, --tid "
                       "or the whole host");
  }
  return absl::OkStatus();
}

// The records of mappings and threads must begin before the samples do.
absl::Status RingSource::OpenEvents() {
  const Target& target = options_.target;
  ASSIGN_OR_RETURN(const EventScope scope, EventScope::Of(target, host_.proc, host_.cgroups));
  RETURN_IF_ERROR(side_band_.WatchWithThreads(scope.threads, scope.inherits));
  RETURN_IF_ERROR(rings_.Open(side_band_.cpus()));
  std::vector<uint32_t> pids =
      target.IsGivenByTasks() ? target.Processes(host_.proc) : host_.proc.Processes();
  if (target.command) pids.push_back(target.command_pid);
  for (const uint32_t pid : pids) threads_.Learn(pid);
  if (target.leaves_out_children) first_processes_.insert(pids.begin(), pids.end());
  const EventSet::Sampler sampler{std::bind_front(&SampleRings::RungsOf, &rings_),
                                  std::bind_front(&SampleRings::Add, &rings_)};
  return events_.Open(accepted_.groups, scope, {},
                      std::bind_front(&SampleRings::SamplingAttrOf, &rings_), &sampler);
}

std::vector<uint32_t> RingSource::LiveProcesses() const {
  std::vector<uint32_t> pids = threads_.Processes();
  std::erase_if(pids, [&](uint32_t pid) {
    return !options_.target.IsGivenByTasks() || !host_.proc.LiveFolder(pid) ||
           (!first_processes_.empty() && !first_processes_.contains(pid));
  });
  return pids;
}

// A new period would not reach the events that children have inherited.
absl::Status RingSource::SetSlowdown(uint32_t slowdown) {
  slowdown_ = slowdown;
  return absl::OkStatus();
}

absl::Status RingSource::Start(uint64_t /*timeline_start_ns*/) {
  pacer_.Start(events_, options_);
  NoteStart();
  events_.Start();
  return absl::OkStatus();
}

// A sample should be unwound soon, while its process's files and generated code are still there.
absl::Status RingSource::Run(uint64_t until_ns, const std::vector<int>& stop_fds,
                             SumSink& /*sink*/) {
  const uint64_t longest_wait_ns = (options_.capacities.is_frugal ? 100 : 10) * kNsPerMs;
  std::vector<int> fds = stop_fds;
  fds.push_back(rings_.fd());
  for (uint64_t now = MonotonicNs(); now < until_ns; now = MonotonicNs()) {
    const size_t ready = WaitUntilReadable(fds, std::min(until_ns - now, longest_wait_ns));
    Drain();
    pacer_.SetPeriods(rings_);
    if (ready < stop_fds.size()) break;
  }
  return absl::OkStatus();
}

void RingSource::Stop() {
  events_.Stop();
  stopped_ns_ = MonotonicNs();
  Drain();
}

// The threads' records are read after the samples, so none that a sample needs is missing.
void RingSource::Drain() {
  const uint64_t begin_ns = MonotonicNs();
  std::vector<Waiting> waiting;
  rings_.Read([&](const WeighedSample& sample) { Take(sample, waiting); });
  for (ThreadRecord& record : side_band_.TakeThreadRecords())
    thread_records_.push_back(std::move(record));
  std::ranges::stable_sort(thread_records_, {}, &ThreadRecord::time_ns);
  std::ranges::stable_sort(waiting, {}, &Waiting::time_ns);
  for (Waiting& sample : waiting) {
    ApplyThreadRecords(sample.time_ns);
    NameAndQueue(std::move(sample.message));
  }
  ApplyThreadRecords(begin_ns);
}

void RingSource::ApplyThreadRecords(uint64_t until_ns) {
  for (; !thread_records_.empty() && thread_records_.front().time_ns <= until_ns;
       thread_records_.pop_front()) {
    const ThreadRecord& record = thread_records_.front();
    threads_.Apply(record);
    if (record.kind != ThreadRecord::kExit) continue;
    rings_.NoteExit(record.tid, record.time_ns);
    books_.NoteExit();
    pacer_.NoteExit();
  }
}

void RingSource::Take(const WeighedSample& sample, std::vector<Waiting>& waiting) {
  const PerfSample& fields = sample.fields;
  books_.NoteSample();
  pacer_.NoteSample(sample);
  if (fields.pid == UINT32_MAX) return;  // The last moments of a thread, which has lost its id.
  // The idle task has pid 0, and so have the tasks outside our pid namespace.
  if (fields.pid == 0 && fields.user_registers.empty())
    return books_.Enter(sample.deltas, fields.cpu, &Books::idle);
  // A clock ticks at every privilege level, if it may.
  const bool is_excluded = sample.trigger.IsClock() &&
                           (fields.mode == PERF_RECORD_MISC_USER ? sample.trigger.exclude_user
                                                                 : sample.trigger.exclude_kernel);
  if (fields.pid == 0 || is_excluded ||
      (!first_processes_.empty() && !first_processes_.contains(fields.pid)))
    return books_.Enter(sample.deltas, fields.cpu, &Books::filtered);
  waiting.push_back({fields.time_ns, MessageOfCopiedSample(sample)});
}

bool RingSource::Skips(pa_sample& sample) {
  Skipped& skipped = skipped_[{sample.deltas[0].evsel, sample.cpu}];
  const bool skips = ++skipped.samples < slowdown_;
  for (pa_delta& delta : std::span(sample.deltas, sample.delta_count)) {
    uint64_t& count = skipped.counts[delta.evsel] += delta.value;
    if (!skips) delta.value = std::exchange(count, 0);
  }
  if (!skips) skipped.samples = 0;
  return skips;
}

void RingSource::NameAndQueue(std::string message) {
  auto& sample = *reinterpret_cast<pa_sample*>(message.data());
  const uint64_t cgroup_id = sample.task.cgroup_id;
  sample.task = threads_.Describe(sample.task.pid, sample.task.tid);
  sample.task.cgroup_id = cgroup_id;
  if (!options_.stacks.keep_tid) sample.task.tid = 0;
  const uint32_t cpu = sample.cpu;
  const std::string& glob = options_.target.comm;
  if (!glob.empty() && fnmatch(glob.c_str(), sample.task.comm, 0) != 0)
    return books_.Enter({sample.deltas, sample.delta_count}, cpu, &Books::filtered);
  if (Skips(sample)) return;
  const std::vector<pa_delta> deltas(sample.deltas, sample.deltas + sample.delta_count);
  books_.Enter(deltas, cpu, queue_.Add(std::move(message)) ? &Books::attributed : &Books::lost);
}

absl::StatusOr<WindowCounts> RingSource::CloseWindow(SumSink& /*sink*/) {
  Drain();
  WindowCounts counts = EndWindow();
  books_.Close(events_, rings_, pacer_, stopped_ns_ != 0 ? stopped_ns_ : MonotonicNs(), slowdown_,
               counts);
  const LimitWatch& watch = pacer_.watch();
  counts.run.agent.sample_rate_limit_drops =
      watch.drops() - std::exchange(reported_limit_drops_, watch.drops());
  counts.limits = {.sample_rate_limit_at_start = watch.at_start(),
                   .sample_rate_limit = watch.limit().per_second,
                   .has_rings = true};
  return counts;
}

uint64_t RingSource::InitialStackPointer(const pa_task& task) {
  constexpr size_t kMostKept = 4096;
  if (initial_stack_pointers_.size() > kMostKept) initial_stack_pointers_.clear();
  uint64_t& address = initial_stack_pointers_[task.image];
  if (address == 0) address = host_.proc.InitialStackPointer(task.pid);
  return address;
}

bool RingSource::ReadSamples(SampleSink& sink, uint64_t until_ns) {
  const uint64_t deadline_ns = MonotonicNs() + 20 * kNsPerMs;
  while (std::optional<std::string> message = queue_.Take()) {
    auto& sample = *reinterpret_cast<pa_sample*>(message->data());
    if (sample.registers.pc != 0) sample.registers.initial_sp = InitialStackPointer(sample.task);
    if (DeliverMessage(*message, sink) > until_ns) break;
    if (MonotonicNs() >= deadline_ns) return true;
  }
  return false;
}

KernelNames RingSource::NamesOfKernel(const std::vector<TransientKernelCode>& transient) const {
  const std::string path = host_.proc.root() + "/kallsyms";
  const auto table = std::make_shared<std::optional<Kallsyms>>();
  const auto print = [table, path](uint64_t address) {
    if (!*table) table->emplace(ReadFile(path).value_or(""));
    const KernelSymbol* symbol = (*table)->Find(address);
    return symbol != nullptr ? absl::StrCat(symbol->name, " ", symbol->module) : "0x";
  };
  return {path, print, transient};
}

}  // namespace pmuagent

#include "agent/tracing/user_probes.h"

#include <sys/mman.h>

#include <future>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include "agent/base/files.h"
#include "agent/perf/host_checks.h"
#include "agent/perf/perf_event.h"
#include "agent/tracing/probe_events.h"

namespace pmuagent {
namespace {

// At a switch between two related tasks, the kernel may swap their inherited events to save time.
// If one then exits, it takes the other's probes with it. From Linux 6.12 on, an event that asks
// for its count in each sample prevents the swap, and older kernels refuse such an event.
perf_event_attr InheritedAttr(uint32_t type, uint64_t config, bool prevents_swaps) {
  perf_event_attr attr = BaseAttr(type, config);
  attr.disabled = 1;
  attr.inherit = 1;
  if (prevents_swaps) attr.sample_type |= PERF_SAMPLE_READ | PERF_SAMPLE_TID;
  return attr;
}

// A thread with an event that is not inherited swaps with nobody, and nor do its children.
Fd OpenEventAgainstSwaps(uint32_t tid) {
  perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attr.disabled = 1;
  return OpenPerfEvent(attr, -1, -1, static_cast<int>(tid));
}

bool CanPreventSwaps() {
  return OpenPerfEvent(InheritedAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, true), -1, -1, 0)
      .valid();
}

// The kernel waits for every CPU when it changes breakpoints, so no thread may spin meanwhile.
auto AnnounceChangeOfBreakpoints(const BpfObject& bpf, bool changes = true) {
  bpf.state().changes_breakpoints = changes ? 1 : 0;
  return absl::Cleanup([&bpf] { bpf.state().changes_breakpoints = 0; });
}

bool HasProbes(const std::vector<pa_listed_task>& threads) {
  return std::ranges::any_of(threads, &pa_listed_task::has_probes);
}

std::string MissingFrom(const std::set<uint32_t>& pids, StringView reason) {
  return absl::StrCat("hits are missing from pid ", absl::StrJoin(pids, ",").substr(0, 100),
                      reason);
}

}  // namespace

UserProbes::UserProbes(const Machine& machine, const ProcFs& proc, const BpfObject& bpf,
                       Sandbox& sandbox, const Target& target)
    : machine_(machine),
      proc_(proc),
      bpf_(bpf),
      sandbox_(sandbox),
      target_(target),
      can_change_(!target.IsGivenByTasks() || !target.cgroup.empty()),
      is_whole_host_(target.IsWholeHost() && bpf.state().pid_level == 0),
      is_inherited_(target.tids.empty() && (target.comm.empty() || !can_change_)),
      prevents_swaps_(CanPreventSwaps()),
      reader_(sandbox) {}

// The program is attached through a thread that ends at once, so that it belongs to no process. The
// file is mapped meanwhile, because the kernel says only then whether it can probe an instruction.
absl::Status UserProbes::AddEvent(const UserProbe& first, const std::vector<ProbeSite>& sites) {
  const TargetFile& file = *first.file;
  const auto announcement = AnnounceChangeOfBreakpoints(bpf_);
  ASSIGN_OR_RETURN(const uint64_t id, definitions_.Define(file, sites));
  const size_t bytes = file.version.status.st_size;
  void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.file->get(), 0);
  const absl::Cleanup unmap = [&] { munmap(mapped, bytes); };
  const auto attach = [&] {
    return AttachToProbeEvent(
        machine_, bpf_, first.program, first.cookie, BaseAttr(PERF_TYPE_TRACEPOINT, id),
        absl::StrCat(file.path, "+0x", absl::Hex(first.site.offset)), is_whole_host_ ? -1 : 0);
  };
  ASSIGN_OR_RETURN(Fd program, std::async(std::launch::async, attach).get());
  programs_.push_back(std::move(program));
  const std::lock_guard lock(mutex_);
  event_ids_.push_back(id);
  return absl::OkStatus();
}

// The kernel takes up to a tenth of a second to remove an event, so probes share one where they
// can.
absl::Status UserProbes::Add(const std::vector<UserProbe>& probes) {
  std::vector<std::pair<UserProbe, std::vector<ProbeSite>>> events;
  for (const UserProbe& probe : probes) {
    const auto same = std::ranges::find_if(events, [&](const auto& event) {
      const UserProbe& first = event.first;
      return !probe.may_be_refused && first.program == probe.program &&
             first.cookie == probe.cookie && first.file == probe.file;
    });
    if (same == events.end()) {
      events.push_back({probe, {probe.site}});
    } else {
      same->second.push_back(probe.site);
    }
  }
  for (const auto& [first, sites] : events) {
    std::vector<uint64_t> offsets;
    for (const ProbeSite& site : sites) offsets.push_back(site.offset);
    RETURN_IF_ERROR(repair_.NoteProbes(reader_, *first.file, offsets));
  }
  // An event on the whole host cannot leave out a process.
  const auto is_rewritten = [&](uint32_t pid) { return repair_.IsRewritten(reader_, pid); };
  if (is_whole_host_ && !events.empty())
    is_whole_host_ = std::ranges::none_of(proc_.Processes(), is_rewritten);
  for (const auto& [first, sites] : events) {
    const absl::Status added = AddEvent(first, sites);
    if (!first.may_be_refused) RETURN_IF_ERROR(added);
  }
  return absl::OkStatus();
}

absl::StatusOr<UserProbes::Threads> UserProbes::ListTarget(bool& has_new_strays) {
  ASSIGN_OR_RETURN(const Fd output, bpf_.IterateOverTasks("list_probed_tasks"));
  const std::optional<std::string> bytes = ReadUpTo(output, SIZE_MAX / 2);
  if (!bytes) return SystemFailure("list the target's threads", errno);
  Threads threads;
  std::set<uint32_t> strays;
  for (ByteReader reader(*bytes); reader.remaining() >= sizeof(pa_listed_task);) {
    const auto task = reader.Read<pa_listed_task>();
    if (std::cmp_equal(task.pid, getpid())) continue;
    if (task.is_target != 0) {
      threads[task.pid].push_back(task);
    } else {
      strays.insert(task.pid);
    }
  }
  // COMMAND becomes a target at its exec, and has to have its probes by then.
  if (const uint32_t pid = target_.command_pid; target_.command && !has_started_)
    threads[pid].push_back({.pid = pid, .tid = pid});
  // A thread that --comm leaves out may yet start one that it takes.
  if (!has_started_ && !can_change_ && is_inherited_ && !target_.comm.empty()) {
    for (const uint32_t pid : target_.Processes(proc_)) {
      threads.erase(pid);
      for (const uint32_t tid : proc_.ThreadsOf(pid))
        threads[pid].push_back({.pid = pid, .tid = tid});
    }
  }
  for (const auto& [pid, process] : processes_) {
    if (!threads.contains(pid) && proc_.LiveFolder(pid)) strays.insert(pid);
  }
  has_new_strays = !std::ranges::includes(strays_, strays);
  strays_ = std::move(strays);
  return threads;
}

// The kernel would put a breakpoint over the jump of a hook each time that it probes another
// process, so such a process goes without probes until its next exec. Returns whether one still has
// them.
bool UserProbes::LeaveOutRewriters(Threads& target) {
  const std::set<uint32_t> caught = repair_.TakeRewriters();
  bool has_probes = false;
  for (const uint32_t pid : caught) rewriters_.try_emplace(pid);
  std::erase_if(target, [&](const auto& entry) {
    const auto& [pid, threads] = entry;
    const uint64_t image = threads.front().image;
    const auto known = processes_.find(pid);
    const bool gets_probes = known == processes_.end() || known->second.image != image ||
                             known->second.event_count < event_ids_.size();
    // BPF has seen all that a process has done to its code since it has had the probes.
    const bool was_watched = HasProbes(threads) && !visit_ && rewriters_.empty();
    const bool is_left_out = rewriters_.contains(pid) && rewriters_[pid] == image;
    if (!is_left_out && !caught.contains(pid) &&
        (!gets_probes || was_watched || !repair_.IsRewritten(reader_, pid)))
      return false;
    has_probes |= !is_left_out && HasProbes(threads);
    rewriters_[pid] = image;
    return true;
  });
  return has_probes;
}

// For an event that starts at an exec, the kernel leaves the process's present breakpoints as they
// are, and so does not wait for every CPU. Code that is mapped later gets them all the same.
absl::Status UserProbes::OpenEvents(uint32_t tid, std::span<const uint64_t> ids,
                                    bool keeps_breakpoints, std::vector<Fd>& events) const {
  for (const uint64_t id : ids) {
    perf_event_attr attr = InheritedAttr(PERF_TYPE_TRACEPOINT, id, prevents_swaps_);
    attr.inherit_thread = !is_inherited_ || target_.leaves_out_children ? 1 : 0;
    attr.enable_on_exec = keeps_breakpoints ? 1 : 0;
    Fd event = OpenPerfEvent(attr, -1, -1, static_cast<int>(tid));
    if (!event.valid() && errno == ESRCH) break;
    if (!event.valid()) return SystemFailure(absl::StrCat("probe thread ", tid), errno);
    events.push_back(std::move(event));
  }
  return absl::OkStatus();
}

// Any thread may fork, so each needs the events. One is enough to keep the breakpoints in.
absl::Status UserProbes::Probe(const std::vector<pa_listed_task>& threads,
                               ProbedProcess& process) const {
  const auto announcement =
      AnnounceChangeOfBreakpoints(bpf_, !HasProbes(threads) || process.event_count != 0);
  for (const pa_listed_task& thread : threads) {
    if (&thread != &threads.front() && (!is_inherited_ || AreDescriptorsShort())) break;
    if (process.threads.insert(thread.tid).second && !prevents_swaps_)
      process.events.push_back(OpenEventAgainstSwaps(thread.tid));
    RETURN_IF_ERROR(OpenEvents(thread.tid, std::span(event_ids_).subspan(process.event_count),
                               false, process.events));
  }
  process.event_count = event_ids_.size();
  return absl::OkStatus();
}

// If the events cannot be opened here, the next look counts the process as late.
void UserProbes::Serve(TargetReader& reader, const pa_hold& hold) {
  if (hold.reason != PA_NEEDS_PROBES) return repair_.Repair(reader, hold);
  if (hold.tid == 0 || AreDescriptorsShort()) return;
  std::unique_lock lock(mutex_);
  const std::vector<uint64_t> ids = event_ids_;
  lock.unlock();
  std::vector<Fd> events;
  if (!prevents_swaps_) events.push_back(OpenEventAgainstSwaps(hold.tid));
  if (!OpenEvents(hold.tid, ids, true, events).ok()) return;
  lock.lock();
  for (Fd& event : events) held_events_.emplace(hold.pid, std::move(event));
}

// A child that has inherited the events gets its own too, which outlast those that they came from.
absl::Status UserProbes::Look() {
  std::unique_lock lock(mutex_);
  HeldEvents held = std::exchange(held_events_, {});
  lock.unlock();
  bool has_new_strays = false;
  ASSIGN_OR_RETURN(Threads target, ListTarget(has_new_strays));
  absl::Status status;
  for (const auto& [pid, threads] : target) {
    if (visit_) status.Update(visit_(pid));
  }
  const bool drops_rewriter = LeaveOutRewriters(target);
  // An inherited event ends only with the one that it came from, so a stray makes all of them new.
  const bool renews_all = ((has_new_strays && can_change_) || drops_rewriter) && is_inherited_;
  // The old events are closed last, so that a process which stays is never without its probes.
  std::map<uint32_t, ProbedProcess> old = std::exchange(processes_, {});
  for (const auto& [pid, threads] : target) {
    const auto known = old.find(pid);
    const auto is_probed = [&](const pa_listed_task& thread) {
      return known->second.image == thread.image && known->second.threads.contains(thread.tid);
    };
    // BPF is about to hold one that is starting. A launcher that has just joined a cgroup gets one
    // look's time for its exec, where it is held too. And a rewriter must first lose its probes.
    const bool may_exec =
        known == old.end() && bpf_.state().spare_cpus != 0 && !target_.cgroup.empty();
    const bool waits = has_started_ && !HasProbes(threads) &&
                       (threads.front().is_starting != 0 || may_exec || drops_rewriter);
    if (bpf_.state().probe_event_id != 0 && !HasProbes(threads) && threads.front().is_starting == 0)
      late_.insert(pid);
    ProbedProcess& process = processes_[pid];
    if (known != old.end() && (waits || (!renews_all && std::ranges::any_of(threads, is_probed)))) {
      process = std::move(old.extract(known).mapped());
    } else if (!waits) {
      process = {.image = threads.front().image, .was_there_at_start = !has_started_};
    }
    if (!waits && process.event_count < event_ids_.size()) status.Update(Probe(threads, process));
  }
  if (!event_ids_.empty()) bpf_.state().probe_event_id = event_ids_.front();

  const auto announcement = AnnounceChangeOfBreakpoints(bpf_, has_new_strays || drops_rewriter);
  const bool keeps_inherited = is_inherited_ && !renews_all;
  if (renews_all) handed_down_.clear();
  retired_.clear();
  for (auto& [pid, event] : held) {
    if (processes_.contains(pid) && !renews_all) {
      processes_[pid].events.push_back(std::move(event));
    } else if (keeps_inherited) {
      retired_.push_back(std::move(event));
    }
  }
  for (auto& [pid, process] : old) {
    if (process.was_there_at_start && keeps_inherited)
      std::ranges::move(process.events, std::back_inserter(handed_down_));
  }
  held.clear();
  old.clear();
  return status;
}

absl::Status UserProbes::Start(Visitor visit) {
  visit_ = std::move(visit);
  bpf_.state().agent_pid = getpid();
  bpf_.state().command_pid = target_.command_pid;
  RETURN_IF_ERROR(held_threads_.Start(sandbox_));
  const auto hook = [&](const char* program, const char* tracepoint) {
    ASSIGN_OR_RETURN(hooks_.emplace_back(), bpf_.AttachToRawTracepoint(program, tracepoint));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(hook("hold_code_mover", "mmap_lock_start_locking"));
  if (is_whole_host_) return absl::OkStatus();
  RETURN_IF_ERROR(hook("probe_at_exec", "mmap_lock_start_locking"));
  RETURN_IF_ERROR(hook("probe_at_fork", "sched_process_fork"));
  RETURN_IF_ERROR(hook("count_unprobed_exit", "sched_process_exit"));
  if (!prevents_swaps_) {
    absl::StatusOr<Fd> hook_of_swaps =
        AttachToKernelFunction(machine_, bpf_, "probe_at_end_of_events", 0, "perf_event_exit_task");
    if (hook_of_swaps.ok()) {
      hooks_.push_back(*std::move(hook_of_swaps));
    } else {
      failure_ = Failure(
          "hits of short-lived processes may be missing, since before Linux 6.12 "
          "they need a kprobe: ",
          hook_of_swaps.status().message());
    }
  }
  RETURN_IF_ERROR(Look());
  has_started_ = true;
  watcher_.emplace("pmuagent-probes", std::vector<int>{}, [this] { return Watch(); });
  return absl::OkStatus();
}

// On a host with very many threads, looking takes no more than a tenth of a CPU.
uint64_t UserProbes::Watch() {
  const uint64_t before_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID);
  failure_.Update(Look());
  const uint64_t spent_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID) - before_ns;
  return std::max(20 * kNsPerMs, 10 * spent_ns);
}

std::vector<std::string> UserProbes::Stop() {
  watcher_.reset();
  bpf_.state().probe_event_id = 0;
  const uint64_t missed =
      std::exchange(late_, {}).size() + std::exchange(bpf_.state().ends_without_probes, 0);
  std::vector<uint32_t> pids;
  for (const auto& [pid, process] : std::exchange(processes_, {})) pids.push_back(pid);
  handed_down_.clear();
  retired_.clear();
  std::unique_lock lock(mutex_);
  HeldEvents held = std::exchange(held_events_, {});
  event_ids_.clear();
  lock.unlock();
  held.clear();
  repair_.RepairIdleCopies(reader_, pids);
  // The hooks go last, since a copy that was made a moment ago still has the breakpoints.
  programs_.clear();
  hooks_.clear();
  held_threads_.Stop();
  held_events_.clear();
  std::vector<std::string> warnings;
  if (missed != 0) {
    warnings.push_back(absl::StrCat(
        "the first hits of ", missed, missed == 1 ? " process are" : " processes are",
        " missing, since probes follow a moment after a running process has joined the "
        "target, or if a new one finds no spare CPU for pmuagent; to see a program from its start, "
        "make it COMMAND"));
  }
  if (const std::set<uint32_t> copiers = repair_.TakeCopiers(); !copiers.empty()) {
    warnings.push_back(
        MissingFrom(copiers,
                    ", which has made a copy of its code, where the kernel cannot probe; if that "
                    "is for huge pages, turn them off in the program"));
  }
  std::set<uint32_t> rewriters = repair_.TakeRewriters();
  for (const auto& [pid, image] : std::exchange(rewriters_, {})) rewriters.insert(pid);
  if (!rewriters.empty()) {
    warnings.push_back(MissingFrom(rewriters,
                                   ", which rewrites probed code and would not survive "
                                   "the probes; probe functions that it does not hook"));
  }
  if (!failure_.ok()) warnings.emplace_back(failure_.message());
  return warnings;
}

}  // namespace pmuagent

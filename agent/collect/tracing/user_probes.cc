#include "agent/collect/tracing/user_probes.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <bpf/bpf.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/collect/tracing/probe_events.h"

namespace pmuagent {
namespace {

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
      target_(target),
      can_change_(!target.IsGivenByTasks() || !target.cgroup.empty()),
      is_inherited_(target.tids.empty() && (target.comm.empty() || !can_change_)),
      reader_(sandbox),
      probes_(machine, bpf, is_inherited_ && !target.leaves_out_children),
      holds_(proc, bpf, sandbox, probes_, repair_,
             {std::bind_front(&UserProbes::ProbeSleeper, this),
              std::bind_front(&UserProbes::LeaveOut, this)}) {}

absl::Status UserProbes::Add(const std::vector<UserProbe>& probes) {
  std::map<const TargetFile*, std::vector<uint64_t>> offsets;
  for (const UserProbe& probe : probes) offsets[probe.file].push_back(probe.site.offset);
  for (const auto& [file, in_file] : offsets)
    RETURN_IF_ERROR(repair_.NoteProbes(reader_, *file, in_file));
  const auto announcement = AnnounceChangeOfBreakpoints(bpf_);
  return probes_.Add(probes);
}

absl::StatusOr<UserProbes::Threads> UserProbes::ListTarget(std::set<uint32_t>& new_strays) {
  ASSIGN_OR_RETURN(const Fd output, bpf_.IterateOverTasks("list_probed_tasks"));
  const std::optional<std::string> bytes = ReadUpTo(output, SIZE_MAX / 2);
  if (!bytes) return SystemFailure("list the target's threads", errno);
  Threads threads;
  std::set<uint32_t> strays;
  for (ByteReader reader(*bytes); reader.remaining() >= sizeof(pa_listed_task);) {
    const auto task = reader.Read<pa_listed_task>();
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
  std::ranges::set_difference(strays, strays_, std::inserter(new_strays, new_strays.end()));
  strays_ = std::move(strays);
  return threads;
}

// The kernel would put a breakpoint over the jump of a hook each time that it probes another
// process or splits a mapping, so such a process goes without probes until its next exec.
UserProbes::Rewriters UserProbes::LeaveOutRewriters(Threads& target, size_t event_count) {
  const std::set<uint32_t> caught = std::exchange(caught_rewriters_, {});
  const std::map<uint32_t, uint64_t> before = std::exchange(rewriters_, {});
  Rewriters found;
  std::erase_if(target, [&](const auto& entry) {
    const auto& [pid, threads] = entry;
    const uint64_t image = threads.front().image;
    const auto known = processes_.find(pid);
    const bool gets_probes = known == processes_.end() || known->second.image != image ||
                             known->second.event_count < event_count;
    // BPF has seen all that a process has done to its code since it has had the probes.
    const bool was_watched = HasProbes(threads) && !visit_ && before.empty() && caught.empty();
    const bool is_left_out = before.contains(pid) && before.at(pid) == image;
    if (!is_left_out && !caught.contains(pid) &&
        (!gets_probes || was_watched || !repair_.HasRewritten(reader_, pid)))
      return false;
    found.has_probes |= HasProbes(threads);
    found.has_new_with_probes |= !is_left_out && HasProbes(threads);
    rewriters_[pid] = image;
    left_out_.insert(pid);
    const uint8_t nothing = 0;
    bpf_map_update_elem(bpf_.MapFd("rewriters"), &image, &nothing, BPF_ANY);
    return true;
  });
  return found;
}

// Any thread may fork, so each needs the events. Where children are not to inherit them, one thread
// is enough to keep the breakpoints in, and the main one is likely to last longest.
absl::Status UserProbes::Probe(const std::vector<pa_listed_task>& threads, size_t event_count,
                               ProbedProcess& process) const {
  const auto announcement =
      AnnounceChangeOfBreakpoints(bpf_, !HasProbes(threads) || process.event_count != 0);
  for (const pa_listed_task& thread : threads) {
    if (&thread != &threads.front() && (!is_inherited_ || AreDescriptorsShort())) break;
    const bool takes_main =
        !is_inherited_ && proc_.LiveFolder(thread.pid) == proc_.Folder(thread.pid);
    const uint32_t tid = takes_main ? thread.pid : thread.tid;
    process.threads.insert(tid);
    RETURN_IF_ERROR(
        probes_.OpenOnThread(tid, process.event_count, ProbeSet::kAtOnce, process.events));
  }
  process.event_count = event_count;
  return absl::OkStatus();
}

// Another process may keep a look from ending, and must not keep this one asleep with it.
bool UserProbes::ProbeSleeper(uint32_t pid) {
  const std::unique_lock lock(look_mutex_, std::chrono::seconds(2));
  if (!lock || !has_started_) return false;
  failure_.Update(Look());
  return processes_.contains(pid) && processes_[pid].threads.size() == 1;
}

void UserProbes::LeaveOut(uint32_t pid) {
  const std::lock_guard lock(look_mutex_);
  if (!has_started_) return;
  caught_rewriters_.insert(pid);
  failure_.Update(host_events_.empty() ? Look() : FollowProcesses());
}

// A child that has inherited the events gets its own too, which outlast those that they came from.
absl::Status UserProbes::LookOnce() {
  HoldService::Held held = holds_.TakeHeld();
  std::set<uint32_t> new_strays;
  ASSIGN_OR_RETURN(Threads target, ListTarget(new_strays));
  absl::Status status;
  for (const auto& [pid, threads] : target) {
    if (visit_) status.Update(visit_(pid));
  }
  const std::vector<uint64_t> ids = probes_.ids();
  const Rewriters rewriters = LeaveOutRewriters(target, ids.size());
  if (!can_change_ && is_inherited_) new_strays.clear();
  const bool drops_some = !new_strays.empty() || rewriters.has_new_with_probes;
  // An inherited event ends only with the one that it came from, so a stray makes all of them new.
  const bool renews_all = drops_some && is_inherited_;
  Processes old = std::exchange(processes_, {});
  for (const auto& [pid, threads] : target) {
    const auto known = old.find(pid);
    const auto is_probed = [&](const pa_listed_task& thread) {
      return known->second.image == thread.image &&
             (known->second.threads.contains(thread.tid) ||
              (known->second.threads.contains(thread.pid) && thread.has_probes != 0));
    };
    const bool lacks_probes = bpf_.state().probe_event_id != 0 && !HasProbes(threads);
    const bool is_starting = threads.front().is_starting != 0;
    if (lacks_probes && !is_starting) holds_.NoteLate(pid);
    // BPF is about to hold one that is starting. And a rewriter must first lose its probes.
    const bool waits = lacks_probes && (is_starting || rewriters.has_probes);
    ProbedProcess& process = processes_[pid];
    if (known != old.end() && !renews_all && (waits || std::ranges::any_of(threads, is_probed))) {
      process = std::move(old.extract(known).mapped());
    } else if (!waits) {
      process = {.image = threads.front().image, .was_there_at_start = !has_started_};
    }
    if (!waits && process.event_count < ids.size())
      status.Update(Probe(threads, ids.size(), process));
  }
  if (!ids.empty()) bpf_.state().probe_event_id = ids.front();

  CloseRetiredEvents();
  dropped_ = std::move(new_strays);
  bpf_.state().drops_probes = drops_some ? 1 : 0;
  Retire(old, held, renews_all);
  // An event that came too late makes the kernel skip the breakpoints of those opened above.
  if (!rewriters.has_probes && holds_.TakeLackOfBreakpoints()) status.Update(PutInAllBreakpoints());
  return status;
}

// Old events are closed one look later, by when each child that has inherited them has its own.
void UserProbes::Retire(Processes& old, std::multimap<uint32_t, Fd>& opened_in_holds,
                        bool renews_all) {
  if (renews_all) retired_ = std::exchange(handed_down_, {});
  for (auto& [pid, event] : opened_in_holds) {
    const bool stays = processes_.contains(pid) && !renews_all;
    (stays ? processes_[pid].events : retired_).push_back(std::move(event));
  }
  for (auto& [pid, process] : old) {
    const bool stays = process.was_there_at_start && is_inherited_ && !renews_all;
    std::ranges::move(process.events, std::back_inserter(stays ? handed_down_ : retired_));
  }
}

void UserProbes::CloseRetiredEvents() {
  {
    const auto announcement = AnnounceChangeOfBreakpoints(bpf_, bpf_.state().drops_probes != 0);
    retired_.clear();
  }
  repair_.RepairIdleCopies(reader_, dropped_);
}

// When the kernel probes one more process, it also puts in what the others lack.
absl::Status UserProbes::PutInAllBreakpoints() const {
  const auto announcement = AnnounceChangeOfBreakpoints(bpf_);
  std::vector<Fd> events;
  return probes_.OpenOnThread(gettid(), 0, ProbeSet::kAtOnce, events);
}

absl::Status UserProbes::Look() {
  absl::Status status = LookOnce();
  if (bpf_.state().drops_probes != 0) status.Update(LookOnce());
  return status;
}

absl::Status UserProbes::Hook(const char* program, const char* tracepoint) {
  return bpf_.AttachToRawTracepoint(program, tracepoint, hooks_);
}

absl::Status UserProbes::FollowProcesses() {
  RETURN_IF_ERROR(Hook("probe_at_exec", "mmap_lock_start_locking"));
  RETURN_IF_ERROR(Hook("probe_at_fork", "sched_process_fork"));
  if (!target_.comm.empty()) RETURN_IF_ERROR(Hook("probe_at_rename", "task_rename"));
  if (!target_.cgroup.empty()) RETURN_IF_ERROR(Hook("probe_at_cgroup_move", "cgroup_attach_task"));
  RETURN_IF_ERROR(Hook("count_unprobed_exit", "sched_process_exit"));
  if (probes_.may_be_swapped()) {
    absl::StatusOr<Fd> hook =
        AttachToKernelFunction(machine_, bpf_, "probe_at_end_of_events", 0, "perf_event_exit_task");
    if (hook.ok()) {
      hooks_.push_back(*std::move(hook));
    } else {
      failure_ = Failure(
          "hits of short-lived processes may be missing, since before Linux 6.12 they need a "
          "kprobe: ",
          hook.status().message());
    }
  }
  RETURN_IF_ERROR(Look());
  const auto announcement = AnnounceChangeOfBreakpoints(bpf_);
  host_events_.clear();
  return absl::OkStatus();
}

// Events on the whole host need no looks, but they cannot leave out a process.
absl::Status UserProbes::Start(Visitor visit) {
  const std::lock_guard lock(look_mutex_);
  visit_ = std::move(visit);
  bpf_.state().command_pid = target_.command_pid;
  RETURN_IF_ERROR(hold_servers_.Start(machine_));
  RETURN_IF_ERROR(Hook("hold_code_mover", "mmap_lock_start_locking"));
  const auto has_rewritten = [&](uint32_t pid) { return repair_.HasRewritten(reader_, pid); };
  const bool probes_host = target_.IsWholeHost() && bpf_.state().pid_level == 0 &&
                           std::ranges::none_of(proc_.Processes(), has_rewritten);
  RETURN_IF_ERROR(probes_host ? probes_.OpenOnHost(host_events_) : FollowProcesses());
  has_started_ = true;
  watcher_.emplace("pmuagent-probes", std::vector<int>{}, [this] { return Watch(); });
  return absl::OkStatus();
}

// On a host with very many threads, looking takes no more than a tenth of a CPU.
uint64_t UserProbes::Watch() {
  const std::lock_guard lock(look_mutex_);
  if (!host_events_.empty()) return kNsPerSecond;
  const uint64_t before_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID);
  failure_.Update(Look());
  const uint64_t spent_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID) - before_ns;
  return std::max(20 * kNsPerMs, 10 * spent_ns);
}

std::vector<std::string> UserProbes::Stop() {
  watcher_.reset();
  std::unique_lock lock(look_mutex_);
  has_started_ = false;
  bpf_.state().probe_event_id = 0;
  std::set<uint32_t> pids = std::exchange(dropped_, {});
  for (const auto& [pid, process] : std::exchange(processes_, {})) pids.insert(pid);
  for (const auto& [pid, image] : std::exchange(rewriters_, {})) pids.insert(pid);
  if (!host_events_.empty()) std::ranges::copy(proc_.Processes(), std::inserter(pids, pids.end()));
  for (std::vector<Fd>* events : {&handed_down_, &retired_, &host_events_}) events->clear();
  holds_.TakeHeld();
  // Until now a rewriter has to wait, or the kernel could put a breakpoint over its hook.
  lock.unlock();
  repair_.RepairIdleCopies(reader_, pids);
  // The hooks go last, since a copy that was made a moment ago still has the breakpoints.
  probes_.Clear();
  hooks_.clear();
  hold_servers_.Stop();
  holds_.TakeHeld();
  const uint64_t missed =
      holds_.TakeLateCount() + std::exchange(bpf_.state().ends_without_probes, 0);
  std::vector<std::string> warnings;
  if (missed != 0) {
    warnings.push_back(absl::StrCat(
        "the first hits of ", missed, missed == 1 ? " process are" : " processes are",
        " missing, since the probes came a moment late, as they do for one that another moves into "
        "the target",
        probes_.may_be_swapped() ? ", and before Linux 6.12 for a young one whose child exits" : "",
        "; to see a program from its start, make it COMMAND"));
  }
  if (const std::set<uint32_t> copiers = repair_.TakeCopiers(); !copiers.empty()) {
    warnings.push_back(
        MissingFrom(copiers,
                    ", which has made a copy of its code, where the kernel cannot probe; if that "
                    "is for huge pages, turn them off in the program"));
  }
  if (const std::set<uint32_t> rewriters = std::exchange(left_out_, {}); !rewriters.empty()) {
    warnings.push_back(MissingFrom(rewriters,
                                   ", which rewrites probed code and would not survive "
                                   "the probes; probe functions that it does not hook"));
  }
  if (!failure_.ok()) warnings.emplace_back(failure_.message());
  return warnings;
}

}  // namespace pmuagent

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

bool CanPreventSwaps() {
  return OpenPerfEvent(InheritedAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, true), -1, -1, 0)
      .valid();
}

}  // namespace

UserProbes::UserProbes(const Machine& machine, const ProcFs& proc, const BpfObject& bpf,
                       Sandbox& sandbox, const Target& target)
    : machine_(machine),
      proc_(proc),
      bpf_(bpf),
      target_(target),
      can_change_(!target.IsGivenByTasks() || !target.cgroup.empty()),
      is_whole_host_(target.IsWholeHost() && bpf.state().pid_level == 0),
      is_inherited_(target.tids.empty() && (target.comm.empty() || !can_change_)),
      prevents_swaps_(CanPreventSwaps()),
      reader_(sandbox) {
  repair_.Start(sandbox);
}

// The program is attached through a thread that ends at once, so that it belongs to no process. The
// file is mapped meanwhile, because the kernel says only then whether it can probe an instruction.
absl::Status UserProbes::AddEvent(const UserProbe& first, const std::vector<ProbeSite>& sites) {
  const TargetFile& file = *first.file;
  std::vector<uint64_t> offsets;
  offsets.reserve(sites.size());
  for (const ProbeSite& site : sites) offsets.push_back(site.offset);
  RETURN_IF_ERROR(repair_.NoteProbes(file, offsets));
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
  events_.push_back({id, std::move(program)});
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

// Any thread may fork, so each needs the events. One is enough to keep the breakpoints in.
absl::Status UserProbes::Probe(const std::vector<pa_listed_task>& threads,
                               ProbedProcess& process) const {
  for (const pa_listed_task& thread : threads) {
    if (&thread != &threads.front() && (!is_inherited_ || AreDescriptorsShort())) break;
    for (size_t index = process.event_count; index < events_.size(); ++index) {
      perf_event_attr attr =
          InheritedAttr(PERF_TYPE_TRACEPOINT, events_[index].id, prevents_swaps_);
      attr.inherit_thread = !is_inherited_ || target_.leaves_out_children ? 1 : 0;
      Fd event = OpenPerfEvent(attr, -1, -1, static_cast<int>(thread.tid));
      if (!event.valid() && errno == ESRCH) break;
      if (!event.valid()) return SystemFailure(absl::StrCat("probe process ", thread.pid), errno);
      process.events.push_back(std::move(event));
    }
    // A thread with an event that is not inherited swaps with nobody, and nor do its children.
    if (process.threads.insert(thread.tid).second && !prevents_swaps_) {
      perf_event_attr attr = BaseAttr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
      attr.disabled = 1;
      process.events.push_back(OpenPerfEvent(attr, -1, -1, static_cast<int>(thread.tid)));
    }
  }
  process.event_count = events_.size();
  return absl::OkStatus();
}

// A child that has inherited the events gets its own too. The kernel takes inherited ones away at
// the exec of a setuid program, and an old one may lose them in a swap.
absl::Status UserProbes::Look() {
  bool has_new_strays = false;
  ASSIGN_OR_RETURN(const Threads target, ListTarget(has_new_strays));
  absl::Status status;
  for (const auto& [pid, threads] : target) {
    if (visit_) status.Update(visit_(pid));
  }
  // An inherited event ends only with the one that it came from, so a stray makes all of them new.
  const bool renews_all = has_new_strays && can_change_ && is_inherited_;
  // The old events are closed last, so that a process which stays is never without its probes.
  std::map<uint32_t, ProbedProcess> old = std::exchange(processes_, {});
  for (const auto& [pid, threads] : target) {
    const auto known = old.find(pid);
    const auto is_probed = [&](const pa_listed_task& thread) {
      return known->second.image == thread.image && known->second.threads.contains(thread.tid);
    };
    ProbedProcess& process = processes_[pid];
    if (known != old.end() && !renews_all && std::ranges::any_of(threads, is_probed)) {
      process = std::move(old.extract(known).mapped());
    } else {
      process = {.image = threads.front().image, .was_there_at_start = !has_started_};
      if (has_started_ && can_change_ && known == old.end() &&
          (!is_inherited_ || threads.front().has_target_parent == 0))
        ++late_count_;
    }
    if (process.event_count < events_.size()) status.Update(Probe(threads, process));
  }
  if (renews_all) handed_down_.clear();
  for (auto& [pid, process] : old) {
    if (!processes_.contains(pid) && !strays_.contains(pid)) ++ended_count_;
    if (process.was_there_at_start && is_inherited_ && !renews_all)
      std::ranges::move(process.events, std::back_inserter(handed_down_));
  }
  return status;
}

absl::Status UserProbes::Start(Visitor visit) {
  visit_ = std::move(visit);
  ASSIGN_OR_RETURN(hooks_.emplace_back(),
                   bpf_.AttachToRawTracepoint("hold_code_mover", "mmap_lock_start_locking"));
  if (is_whole_host_) return absl::OkStatus();
  ASSIGN_OR_RETURN(hooks_.emplace_back(),
                   bpf_.AttachToRawTracepoint("count_ended_target", "sched_process_exit"));
  ASSIGN_OR_RETURN(hooks_.emplace_back(),
                   bpf_.AttachToRawTracepoint("count_setuid_exec", "sched_process_exec"));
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
  const uint64_t ended = can_change_ && !is_inherited_ ? bpf_.state().ended_targets : 0;
  const uint64_t missed =
      late_count_ + bpf_.state().setuid_execs + ended - std::min(ended, ended_count_);
  std::vector<uint32_t> pids;
  for (const auto& [pid, process] : std::exchange(processes_, {})) pids.push_back(pid);
  handed_down_.clear();
  repair_.RepairIdleCopies(pids);
  // The hooks go last, since a copy that was made a moment ago still has the breakpoints.
  events_.clear();
  hooks_.clear();
  const std::set<uint32_t> repaired = repair_.Stop();
  std::vector<std::string> warnings;
  if (missed != 0) {
    warnings.push_back(
        absl::StrCat("the first hits of ", missed, missed == 1 ? " process are" : " processes are",
                     " missing, since probes follow a moment after a process has joined the target "
                     "or run a setuid program; to see a program from its start, make it COMMAND"));
  }
  if (!prevents_swaps_ && is_inherited_ && bpf_.state().ends_with_young_parent != 0) {
    warnings.emplace_back(
        "some hits may be missing, because before Linux 6.12 a process can lose its probes for a "
        "moment if its child exits within its own first 20 ms");
  }
  if (!repaired.empty()) {
    warnings.push_back(
        absl::StrCat("hits are missing from pid ", absl::StrJoin(repaired, ",").substr(0, 100),
                     ", which has made a copy of its code, where the kernel cannot probe; if that "
                     "is for huge pages, turn them off in the program"));
  }
  if (!failure_.ok()) warnings.emplace_back(failure_.message());
  return warnings;
}

}  // namespace pmuagent

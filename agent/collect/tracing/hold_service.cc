#include "agent/collect/tracing/hold_service.h"

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/collect/tracing/traced_thread.h"

namespace pmuagent {

// If the events cannot be opened here, the next look counts the process as late. BPF asks again
// for a new one that has not waited for them.
void HoldService::ProbeSpinningThread(HeldThread& thread) {
  const pa_hold& hold = thread.hold();
  if (hold.tid == 0 || AreDescriptorsShort() || bpf_.state().changes_breakpoints != 0) return;
  std::vector<Fd> events;
  const std::shared_lock opening(opening_);
  const bool is_in_time =
      probes_.OpenOnThread(hold.tid, 0, ProbeSet::kInCodeMappedLater, events).ok() &&
      thread.Release();
  const std::lock_guard lock(mutex_);
  for (Fd& event : events) held_.emplace(hold.pid, std::move(event));
  lacks_breakpoints_ |= !is_in_time;
  if (!is_in_time && hold.reason == PA_LOSES_PROBES) late_.try_emplace(hold.pid, MonotonicNs());
}

// Now and then another CPU takes the thread over before it is caught. If it sleeps by then, a
// tracer would only interrupt its system call.
void HoldService::ProbeInSleep(HeldThread& thread) {
  const pa_hold& hold = thread.hold();
  NoteLate(hold.pid);
  if (hold.tid == 0) return;
  std::optional<TracedThread> traced;
  if (proc_.StatusField(hold.tid, "State") != std::vector<std::string>{"S", "(sleeping)"})
    traced.emplace(proc_, hold.tid);
  thread.Release();
  const bool has_waited = traced && traced->HasRunNothing(hold.pc);
  if (!looks_.probe_sleeper(hold.pid) || !has_waited) return;
  const std::lock_guard lock(mutex_);
  if (late_.contains(hold.pid) && late_[hold.pid] >= hold.time_ns) late_.erase(hold.pid);
}

void HoldService::NoteLate(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  late_.try_emplace(pid, MonotonicNs());
}

size_t HoldService::TakeLateCount() {
  const std::lock_guard lock(mutex_);
  return std::exchange(late_, {}).size();
}

HoldService::Held HoldService::TakeHeld() {
  const std::lock_guard lock(mutex_);
  return std::exchange(held_, {});
}

bool HoldService::TakeLackOfBreakpoints() {
  const std::scoped_lock lock(opening_, mutex_);
  return std::exchange(lacks_breakpoints_, false);
}

// The system call itself may put breakpoints back, so the repair comes after it.
void HoldService::TakeProbesFromRewriter(TargetReader& reader, HeldThread& thread) {
  const pa_hold& hold = thread.hold();
  if (!repair_.HasProbesIn(reader, hold)) return;
  const TracedThread traced(proc_, hold.tid);
  if (!traced.is_traced()) thread.Stop();
  thread.Release();
  const std::vector<uint64_t> registers = traced.RegisterValues();
  looks_.leave_out(hold.pid);
  repair_.RepairHook(reader, hold, registers);
}

// The thread is traced first, since it gets its SIGTRAP if it cannot spin until the repair. Then
// a process's threads take turns, or hundreds of our real-time ones would starve the repair.
void HoldService::RepairHit(TargetReader& reader, HeldThread& thread) {
  const TracedThread traced(proc_, thread.hold().tid);
  if (traced.is_traced()) thread.Release();
  const std::lock_guard turn(repairs_of_hits_[thread.hold().pid % repairs_of_hits_.size()]);
  const bool has_repaired = repair_.RepairCopy(reader, thread.hold());
  thread.Release();
  if (has_repaired) traced.UndoTrap(thread.hold().pc);
}

void HoldService::Serve(HeldThread& thread) {
  const uint32_t reason = thread.hold().reason;
  if (reason == PA_NEEDS_PROBES || reason == PA_LOSES_PROBES) return ProbeSpinningThread(thread);
  if (reason == PA_AWAITS_PROBES) return ProbeInSleep(thread);
  TargetReader reader(sandbox_);
  if (reason == PA_REWRITES_CODE) return TakeProbesFromRewriter(reader, thread);
  if (reason == PA_RUNS_COPY) return RepairHit(reader, thread);
  if (thread.hold().is_stopped == 0) repair_.RepairCopy(reader, thread.hold());
  if (!thread.Release()) repair_.RepairCopy(reader, thread.hold());
}

}  // namespace pmuagent

#include "agent/target/process/process_table.h"

#include <csignal>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {

Process& ProcessTable::Begin(uint32_t pid, uint64_t time_ns) {
  std::list<Process>& history = histories_[pid];
  if (!history.empty()) history.back().superseded = true;
  return history.emplace_back(Process{.pid = pid, .began_ns = time_ns});
}

Process& ProcessTable::Find(uint32_t pid, uint64_t time_ns) {
  std::list<Process>& history = histories_[pid];
  for (auto process = history.rbegin(); process != history.rend(); ++process) {
    if (process->began_ns <= time_ns) return *process;
  }
  return history.emplace_front(Process{.pid = pid, .superseded = !history.empty()});
}

void ProcessTable::OnFork(uint32_t parent, uint32_t child, uint64_t time_ns) {
  Process& born = Begin(child, time_ns);
  born.parent = parent;
  born.look_for_end_ns = UINT64_MAX;  // A record will tell.
  if (parent == 0) return;            // It is outside our namespace.
  const Process& original = Find(parent, time_ns);
  born.began_with_fork = true;
  born.has_older_mappings = original.has_older_mappings;
  born.space = original.space.Inherit();
  born.data_space = original.data_space.Inherit();
}

void ProcessTable::OnExec(uint32_t pid, uint64_t time_ns) {
  const Process& before = Find(pid, time_ns);
  Process& program = Begin(pid, time_ns);
  program.parent = before.parent;
  program.look_for_end_ns = before.look_for_end_ns;
  program.has_older_mappings = false;
}

void ProcessTable::OnMmap(uint32_t pid, const MappedRange& range, uint64_t time_ns) {
  Process& process = Find(pid, time_ns);
  (range.is_code ? process.space : process.data_space).Map(range, time_ns);
}

void ProcessTable::OnMainThreadExit(uint32_t pid) {
  const auto history = histories_.find(pid);
  if (history != histories_.end()) history->second.back().look_for_end_ns = 0;
}

void ProcessTable::OnLoss(uint64_t time_ns) {
  for (auto& [pid, history] : histories_) {
    const Process& before = history.back();
    Begin(pid, std::max(time_ns, before.began_ns)).parent = before.parent;
  }
}

// Other threads may outlive the main one, and the record of an exit may be lost or already past.
void ProcessTable::ForgetBefore(uint64_t time_ns, const ProcFs& proc) {
  constexpr uint64_t kBetweenLooksNs = 30 * kNsPerSecond;
  for (auto entry = histories_.begin(); entry != histories_.end();) {
    std::list<Process>& history = entry->second;
    while (history.size() > 1 && std::next(history.begin())->began_ns < time_ns)
      history.pop_front();
    Process& latest = history.back();
    latest.space.ForgetReplacedBefore(time_ns);
    latest.data_space.ForgetReplacedBefore(time_ns);
    if (latest.found_gone_ns != 0 && latest.found_gone_ns < time_ns) {
      histories_.erase(entry++);
      continue;
    }
    if (latest.found_gone_ns == 0 && latest.look_for_end_ns <= time_ns) {
      latest.look_for_end_ns = time_ns + kBetweenLooksNs;
      // Asking /proc for what is not there costs ten times as much.
      const bool has_no_pid = kill(static_cast<pid_t>(latest.pid), 0) != 0 && errno == ESRCH;
      if (has_no_pid || !proc.LiveFolder(latest.pid)) latest.found_gone_ns = MonotonicNs();
    }
    ++entry;
  }
}

}  // namespace pmuagent

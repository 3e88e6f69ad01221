#include "agent/collect/perf/thread_table.h"

#include <set>

#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {

void ThreadTable::Learn(uint32_t pid) {
  for (const uint32_t tid : proc_->ThreadsOf(pid)) Find(pid, tid);
}

ThreadTable::Thread& ThreadTable::Find(uint32_t pid, uint32_t tid) {
  Thread& thread = threads_[tid];
  if (thread.pid == pid) return thread;
  const std::string line =
      proc_ != nullptr ? ReadFile(proc_->Folder(tid) + "/comm").value_or("") : "";
  return thread = {pid, ++last_image_, 0, std::string(absl::StripSuffix(line, "\n"))};
}

void ThreadTable::Apply(const ThreadRecord& record) {
  switch (record.kind) {
    case ThreadRecord::kFork: {
      std::string comm = Find(record.parent_pid, record.parent_tid).comm;
      threads_[record.tid] = {record.pid, ++last_image_, 0, std::move(comm)};
      break;
    }
    case ThreadRecord::kExec:
      threads_[record.tid] = {record.pid, ++last_image_, 0, record.comm};
      break;
    case ThreadRecord::kRename:
      Find(record.pid, record.tid).comm = record.comm;
      break;
    case ThreadRecord::kExit:
      if (proc_ == nullptr) break;  // Its name could not be found again.
      Find(record.pid, record.tid).exited_ns = record.time_ns;
      exits_.emplace_back(record.time_ns, record.tid);
      break;
  }
  // A thread is still sampled while it tears its process down.
  ForgetExitedBefore(record.time_ns - std::min(record.time_ns, 2 * kNsPerSecond));
}

void ThreadTable::ForgetExitedBefore(uint64_t time_ns) {
  for (; !exits_.empty() && exits_.front().first < time_ns; exits_.pop_front()) {
    const auto thread = threads_.find(exits_.front().second);
    if (thread != threads_.end() && thread->second.exited_ns == exits_.front().first)
      threads_.erase(thread);
  }
}

pa_task ThreadTable::Describe(uint32_t pid, uint32_t tid) {
  pa_task task{.image = Find(pid, pid).image, .pid = pid, .tid = tid};
  Find(pid, tid).comm.copy(task.comm, sizeof(task.comm) - 1);
  return task;
}

std::vector<uint32_t> ThreadTable::Processes() const {
  std::set<uint32_t> pids;
  for (const auto& [tid, thread] : threads_) {
    if (thread.exited_ns == 0) pids.insert(thread.pid);
  }
  return {pids.begin(), pids.end()};
}

}  // namespace pmuagent

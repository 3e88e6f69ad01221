#include "agent/base/task_thread.h"

#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <future>

#include "agent/base/files.h"

namespace pmuagent {

TaskThread::TaskThread(const char* name, std::vector<int> fds, IdleWork idle_work)
    : wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  fds.insert(fds.begin(), wake_.get());
  thread_ = std::thread([this, name, fds = std::move(fds), idle_work = std::move(idle_work)] {
    prctl(PR_SET_NAME, name);
    Run(fds, idle_work);
  });
}

TaskThread::~TaskThread() {
  Post([this] { is_running_ = false; });
  thread_.join();
}

void TaskThread::Post(std::function<void()> task) {
  // The lock is held to the end, because the task may lead to this object's destruction.
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  eventfd_write(wake_.get(), 1);
}

void TaskThread::PostAndWait(const std::function<void()>& task) {
  const auto done = std::make_shared<std::promise<void>>();
  Post([&task, done] {
    task();
    done->set_value();
  });
  done->get_future().wait();
}

std::function<void()> TaskThread::TakeTask() {
  const std::lock_guard lock(mutex_);
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void TaskThread::Run(const std::vector<int>& fds, const IdleWork& idle_work) {
  while (is_running_) {
    if (const std::function<void()> task = TakeTask()) {
      task();
    } else if (WaitUntilReadable(fds, idle_work ? idle_work() : UINT64_MAX) == 0) {
      eventfd_t posts = 0;
      eventfd_read(wake_.get(), &posts);
    }
  }
}

}  // namespace pmuagent

#include "agent/target/sandbox/target_reader.h"

#include <linux/magic.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <condition_variable>
#include <csignal>
#include <thread>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {

// On FUSE, close() waits for the server even if the file was only read. So such a file is closed on
// a thread of its own.
SharedFd ShareTargetFd(Fd file) {
  if (!file.valid()) return nullptr;
  struct statfs file_system {};
  if (fstatfs(file.get(), &file_system) == 0 && file_system.f_type != FUSE_SUPER_MAGIC)
    return std::make_shared<Fd>(std::move(file));
  return {new Fd(std::move(file)), [](const Fd* fd) { std::thread([fd] { delete fd; }).detach(); }};
}

// A thread that makes one call at a time. If it is left in a call, it ends when that returns.
class TargetReader::Helper {
 public:
  static std::shared_ptr<Helper> Start() {
    auto helper = std::make_shared<Helper>();
    std::thread thread([helper] { helper->Serve(); });
    pthread_getcpuclockid(thread.native_handle(), &helper->cpu_clock_);
    thread.detach();
    return helper;
  }

  bool Run(std::function<void()> call) {
    std::unique_lock lock(mutex_);
    call_ = std::move(call);
    is_busy_ = true;
    changed_.notify_one();
    for (ProgressWatch watch(cpu_clock_);
         !changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return !is_busy_; });) {
      if (!watch.KeepWaiting()) return false;
    }
    return true;
  }

  void Dismiss() {
    const std::lock_guard lock(mutex_);
    is_dismissed_ = true;
    changed_.notify_one();
  }

 private:
  void Serve() {
    prctl(PR_SET_NAME, "pmuagent-open");
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return is_busy_ || is_dismissed_; });
      if (is_dismissed_) return;
      lock.unlock();
      std::exchange(call_, nullptr)();
      lock.lock();
      is_busy_ = false;
      changed_.notify_one();
    }
  }

  clockid_t cpu_clock_{};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<void()> call_;
  bool is_busy_ = false;
  bool is_dismissed_ = false;
};

TargetReader::TargetReader(Sandbox& sandbox) : sandbox_(sandbox) {}

TargetReader::~TargetReader() {
  if (helper_) helper_->Dismiss();
  EndParser();
}

bool TargetReader::RunOnHelper(const Blocker& blocker, std::function<void()> call) {
  if (sandbox_.stalls().IsStalled(blocker)) return false;
  if (!helper_) helper_ = Helper::Start();
  if (helper_->Run(std::move(call))) return true;
  std::exchange(helper_, nullptr)->Dismiss();
  sandbox_.stalls().NoteStall(blocker);
  return false;
}

void TargetReader::EndParser() {
  if (!parser_) return;
  syscall(SYS_pidfd_send_signal, parser_->pidfd.get(), SIGKILL, nullptr, 0);
  parser_.reset();
}

void TargetReader::TrimParser() {
  if (!parser_) return;
  const PackedJob trim = [](ParserContext&, StringView) { return Pack(malloc_trim(0)); };
  RunInParser(trim, "", {}, nullptr, nullptr).IgnoreError();
}

absl::StatusOr<std::string> TargetReader::RunInParser(PackedJob job, StringView request,
                                                      const Blocker& blocker, const Fd* file,
                                                      const FileServer& serve) {
  constexpr int kMostRequestsForFiles = 10'000;  // Split DWARF has a file for each unit.
  const auto stalled = [] { return absl::UnavailableError("its file system does not answer"); };
  if (sandbox_.stalls().IsStalled(blocker)) return stalled();
  // A parser that has ended since its last job, perhaps for lack of memory, is not this file's
  // fault.
  if (parser_ && WaitUntilReadable({parser_->pidfd.get()}, 0) == 0) EndParser();
  if (!parser_) {
    absl::StatusOr<Sandbox::Parser> started = sandbox_.StartParser();
    if (!started.ok()) return absl::UnavailableError(started.status().message());
    parser_ = *std::move(started);
  }
  ProgressWatch watch(parser_->cpu_clock);
  const Channel::Patience patience = [&] { return watch.KeepWaiting(); };
  const Channel& channel = parser_->channel;
  bool is_sent =
      channel.Send(reinterpret_cast<uint64_t>(job), request,
                   file != nullptr ? std::vector{file->get()} : std::vector<int>{}, patience);
  for (int round = 0; is_sent && round < kMostRequestsForFiles; ++round) {
    std::optional<Channel::Message> answer = channel.Receive(patience);
    if (!answer) break;
    if (answer->tag == kJobResult) return std::move(answer->bytes);
    const std::vector<SharedFd> files = serve ? serve(answer->bytes) : std::vector<SharedFd>{};
    std::vector<int> fds;
    fds.reserve(files.size());
    for (const SharedFd& served : files) fds.push_back(served->get());
    is_sent = channel.Send(0, "", fds, patience);
  }
  EndParser();
  if (!watch.has_stalled()) return absl::DataLossError("the parser crashed or passed its limits");
  sandbox_.stalls().NoteStall(blocker);
  return stalled();
}

}  // namespace pmuagent

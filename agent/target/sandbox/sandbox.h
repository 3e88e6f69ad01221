// Starts the processes in which a target's files are parsed. They have no capabilities, may make
// only a few system calls, and can read nothing but the descriptors that they are sent.
//
// They are forked from one small process, which is itself forked before the agent has threads or
// BPF maps. So they run the agent's own code and share none of its memory. Any thread may use a
// Sandbox, through a TargetReader of its own.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <typeindex>

#include "agent/target/sandbox/channel.h"
#include "agent/target/sandbox/cpu_meter.h"
#include "agent/target/sandbox/stalls.h"

namespace pmuagent {

// What a job has at hand while it runs in a parser process.
class ParserContext {
 public:
  explicit ParserContext(Fd socket) : channel_(std::move(socket)) {}

  // Runs the jobs that the agent sends, until it hangs up.
  void Serve();

  // The descriptor that came with the job.
  Fd TakeFile() { return std::move(file_); }
  // Asks the agent for more files.
  std::vector<Fd> AskForFiles(StringView request);

  // The one value of this type that the process keeps from job to job.
  template <typename T>
  T& Kept() {
    std::shared_ptr<void>& kept = kept_[typeid(T)];
    if (!kept) kept = std::make_shared<T>();
    return *static_cast<T*>(kept.get());
  }

 private:
  Channel channel_;
  Fd file_;
  std::map<std::type_index, std::shared_ptr<void>> kept_;
};

// A job's message is tagged with the address of such a function, which is the same in both
// processes.
using PackedJob = std::string (*)(ParserContext& context, StringView request);
enum ParserReplyTag { kJobResult, kRequestForFiles };

class Sandbox {
 public:
  struct Parser {
    Channel channel;
    Fd pidfd;
    clockid_t cpu_clock{};
  };

  // The parsers are copies of the process as it is now, so call it early. It fails if a process
  // cannot be confined.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Start();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  absl::StatusOr<Parser> StartParser();

  // Fails once no parser can be started any more.
  absl::Status CheckAlive() const;

  pid_t forker_pid() const { return forker_; }
  StallList& stalls() { return stalls_; }
  // What the parsers and the process that starts them have used.
  uint64_t cpu_ns() const { return cpu_.Read(); }

 private:
  Sandbox() = default;

  std::mutex mutex_;
  std::optional<Channel> to_forker_;
  std::optional<Parser> first_parser_;  // Started to check the sandbox, and not yet in use.
  pid_t forker_ = -1;
  Fd forker_pidfd_;
  StallList stalls_;
  mutable CpuMeter cpu_;
};

}  // namespace pmuagent

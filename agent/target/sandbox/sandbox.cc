#include "agent/target/sandbox/sandbox.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include <absl/strings/numbers.h>
#include <absl/time/time.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/target/sandbox/confinement.h"

namespace pmuagent {
namespace {

constexpr uint64_t kParserMemoryBytes = uint64_t{2} << 30;

Fd PidfdOf(pid_t pid) { return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); }

// An exception must end the process here, and not unwind into the agent's code.
[[noreturn]] void RunParser(Fd socket) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "pmuagent-parse");
  LimitFurtherMemory(kParserMemoryBytes);
  if (DropPrivileges(socket.get()) && RestrictSystemCalls())
    ParserContext(std::move(socket)).Serve();
  _exit(0);
}

int64_t CpuNsOfReapedChildren() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return absl::ToInt64Nanoseconds(absl::DurationFromTimeval(usage.ru_utime) +
                                  absl::DurationFromTimeval(usage.ru_stime));
}

// Each request brings a socket, and is answered with the pid of a new parser that serves it. The
// answer's text is the CPU time of the parsers that have been reaped.
[[noreturn]] void RunForker(Fd socket) noexcept {
  prctl(PR_SET_NAME, "pmuagent-fork");
  if (!DropPrivileges(socket.get())) _exit(1);
  const Channel agent(std::move(socket));
  while (std::optional<Channel::Message> request = agent.Receive()) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    const pid_t parser = request->fds.empty() ? -1 : fork();
    if (parser == 0) RunParser(std::move(request->fds.front()));
    const Fd pidfd = PidfdOf(parser);
    agent.Send(pidfd.valid() ? parser : 0, absl::StrCat(CpuNsOfReapedChildren()),
               pidfd.valid() ? std::vector{pidfd.get()} : std::vector<int>{});
  }
  // Their CPU time becomes the agent's, as `time` shows it, only if they are waited for.
  while (wait(nullptr) > 0) {
  }
  _exit(0);
}

}  // namespace

void ParserContext::Serve() {
  if (!channel_.Send(kJobResult, "")) return;  // It is confined and ready.
  while (std::optional<Channel::Message> request = channel_.Receive()) {
    file_ = request->fds.empty() ? Fd() : std::move(request->fds.front());
    const std::string result = reinterpret_cast<PackedJob>(request->tag)(*this, request->bytes);
    file_ = Fd();
    if (!channel_.Send(kJobResult, result)) return;
  }
}

std::vector<Fd> ParserContext::AskForFiles(StringView request) {
  std::optional<Channel::Message> answer =
      channel_.Send(kRequestForFiles, request) ? channel_.Receive() : std::nullopt;
  return answer ? std::move(answer->fds) : std::vector<Fd>{};
}

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Start() {
  auto [ours, theirs] = Channel::NewSockets();
  std::unique_ptr<Sandbox> sandbox(new Sandbox);
  sandbox->forker_ = ours.valid() ? fork() : -1;
  if (sandbox->forker_ == 0) RunForker(std::move(theirs));
  if (sandbox->forker_ < 0) return SystemFailure("start the sandbox", errno);
  sandbox->forker_pidfd_ = PidfdOf(sandbox->forker_);
  if (clockid_t clock{}; clock_getcpuclockid(sandbox->forker_, &clock) == 0)
    sandbox->cpu_.Watch(clock);
  sandbox->to_forker_.emplace(std::move(ours));
  theirs = Fd();
  ASSIGN_OR_RETURN(sandbox->first_parser_, sandbox->StartParser());
  return sandbox;
}

// A parser that is stuck in a file system keeps the forker waiting, and then both are left behind.
Sandbox::~Sandbox() {
  first_parser_.reset();
  to_forker_.reset();
  if (forker_ <= 0) return;
  if (WaitUntilReadable({forker_pidfd_.get()}, 500 * kNsPerMs) != 0) kill(forker_, SIGKILL);
  waitpid(forker_, nullptr, 0);
}

absl::Status Sandbox::CheckAlive() const {
  if (WaitUntilReadable({forker_pidfd_.get()}, 0) != 0) return absl::OkStatus();
  return Failure(
      "the process that starts our parsers was killed, so binaries cannot be read; start pmuagent "
      "again");
}

absl::StatusOr<Sandbox::Parser> Sandbox::StartParser() {
  if (const std::lock_guard lock(mutex_); first_parser_)
    return *std::exchange(first_parser_, std::nullopt);
  auto [ours, theirs] = Channel::NewSockets();
  if (!ours.valid()) return SystemFailure("start a parser", errno);
  std::optional<Channel::Message> answer;
  {
    const std::lock_guard lock(mutex_);
    if (to_forker_->Send(0, "", {theirs.get()})) answer = to_forker_->Receive();
    if (uint64_t ns = 0; answer && absl::SimpleAtoi(answer->bytes, &ns)) cpu_.SetReaped(ns);
  }
  theirs = Fd();
  Parser parser{Channel(std::move(ours))};
  if (!answer || answer->fds.empty() ||
      clock_getcpuclockid(static_cast<pid_t>(answer->tag), &parser.cpu_clock) != 0 ||
      !parser.channel.Receive()) {
    return Failure(
        "cannot start a confined process to read binaries in; allow one more process, "
        "more descriptors, and seccomp filters");
  }
  cpu_.Watch(parser.cpu_clock);
  parser.pidfd = std::move(answer->fds.front());
  return parser;
}

}  // namespace pmuagent

#include "agent/collect/session/child_command.h"

#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/log.h"
#include "agent/base/text.h"

namespace pmuagent {
namespace {

constexpr int kGraceMs = 2000;

bool IsExecutableFile(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

absl::StatusOr<std::string> FindProgram(const std::string& name) {
  if (absl::StrContains(name, '/')) {
    if (IsExecutableFile(name)) return name;
    return UsageError("cannot run '", name, "': ",
                      access(name.c_str(), F_OK) == 0
                          ? "it is not an executable file; check its mode"
                          : "no such file; check the path");
  }
  const char* search_path = std::getenv("PATH");
  for (const StringView folder :
       absl::StrSplit(search_path != nullptr ? search_path : "/bin:/usr/bin", ':')) {
    std::string path = absl::StrCat(folder.empty() ? "." : folder, "/", name);
    if (IsExecutableFile(path)) return path;
  }
  return UsageError("command '", name, "' not found in PATH; check its name, or give its path");
}

absl::StatusOr<const passwd*> FindUser(const std::string& user) {
  if (user.empty()) return nullptr;
  uid_t id = 0;
  const passwd* entry = absl::SimpleAtoi(user, &id) ? getpwuid(id) : getpwnam(user.c_str());
  if (entry == nullptr)
    return UsageError("there is no user '", user, "'; check --run-as with getent passwd");
  return entry;
}

bool Become(const passwd& user) {
  return initgroups(user.pw_name, user.pw_gid) == 0 && setgid(user.pw_gid) == 0 &&
         setuid(user.pw_uid) == 0 && setenv("HOME", user.pw_dir, 1) == 0 &&
         setenv("USER", user.pw_name, 1) == 0 && setenv("LOGNAME", user.pw_name, 1) == 0;
}

[[noreturn]] void RunChild(int channel, const std::string& program,
                           std::vector<std::string> arguments, const passwd* user) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  char go = 0;
  if (read(channel, &go, 1) != 1) _exit(1);
  if (user == nullptr || Become(*user)) execvp(program.c_str(), argv.data());
  const int error = errno;
  send(channel, &error, sizeof(error), MSG_NOSIGNAL);
  _exit(127);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildCommand>> ChildCommand::Fork(
    const std::vector<std::string>& arguments, const std::string& user, bool stdout_to_stderr,
    const Inheritance& inheritance) {
  std::unique_ptr<ChildCommand> child(new ChildCommand);
  ASSIGN_OR_RETURN(child->program_, FindProgram(arguments.front()));
  ASSIGN_OR_RETURN(const passwd* account, FindUser(user));
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemFailure("start the command", errno);
  child->channel_ = Fd(ends[0]);
  const Fd child_end(ends[1]);
  child->pid_ = fork();
  if (child->pid_ == 0) {
    close(ends[0]);
    sigprocmask(SIG_SETMASK, &inheritance.blocked_signals, nullptr);
    setrlimit(RLIMIT_NOFILE, &inheritance.descriptor_limit);
    if (stdout_to_stderr) dup2(STDERR_FILENO, STDOUT_FILENO);
    RunChild(child_end.get(), child->program_, arguments, account);
  }
  if (child->pid_ > 0)
    child->pidfd_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, child->pid_, 0)));
  if (!child->pidfd_.valid()) return SystemFailure("start the command", errno);
  return child;
}

ChildCommand::~ChildCommand() {
  if (pid_ > 0) Terminate();
}

absl::Status ChildCommand::Release() {
  int error = 0;
  send(channel_.get(), "", 1, MSG_NOSIGNAL);
  if (read(channel_.get(), &error, sizeof(error)) != sizeof(error)) return absl::OkStatus();
  return UsageError("cannot run '", program_, "': ", std::strerror(error),
                    "; check its mode, its interpreter and --run-as");
}

// While another thread than the main one calls exec, a poll can take the old main thread's end for
// that of the process. The next poll sees the new main thread.
bool ChildCommand::HasEnded(int wait_ms) const {
  pollfd ended{pidfd_.get(), POLLIN, 0};
  if (poll(&ended, 1, wait_ms) <= 0) return false;
  return poll(&ended, 1, wait_ms) > 0;
}

// One that has detached itself is no longer below COMMAND, or has a session of its own.
int ChildCommand::End(const ProcFs& proc) {
  if (HasEnded()) return Terminate();
  std::vector<uint32_t> descendants = proc.DescendantsOf({static_cast<uint32_t>(pid_)});
  std::erase_if(descendants,
                [&](uint32_t pid) { return getsid(static_cast<pid_t>(pid)) != getsid(pid_); });
  LogInfo(absl::StrCat("the run has ended before ", BaseName(program_),
                       " has, so that is sent SIGTERM",
                       descendants.empty() ? "" : ", and so are the processes below it"));
  kill(pid_, SIGTERM);
  for (const uint32_t pid : descendants) kill(static_cast<pid_t>(pid), SIGTERM);
  if (!HasEnded(kGraceMs)) {
    LogWarning(absl::StrCat(BaseName(program_), " has not ended in two seconds, so it is killed"));
    kill(pid_, SIGKILL);
  }
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

int ChildCommand::Terminate() {
  channel_ = Fd();
  if (!HasEnded()) kill(pid_, SIGTERM);
  if (!HasEnded(kGraceMs)) kill(pid_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace pmuagent

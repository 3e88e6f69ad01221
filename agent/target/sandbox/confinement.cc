#include "agent/target/sandbox/confinement.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"

namespace pmuagent {

void LimitFurtherMemory(uint64_t bytes) {
  const std::vector<std::string> pages =
      absl::StrSplit(ReadValue("/proc/self/statm").value_or(""), ' ');
  if (uint64_t data_pages = 0; pages.size() > 5 && absl::SimpleAtoi(pages[5], &data_pages))
    bytes += data_pages * getpagesize();
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_DATA, &limit);
}

bool DropPrivileges(int kept) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  if (kept > 0) close_range(0, kept - 1, 0);
  close_range(kept + 1, ~0U, 0);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return syscall(SYS_capset, &header, none.data()) == 0 &&
         prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0;
}

bool RestrictSystemCalls() {
  const std::unique_ptr<void, decltype(&seccomp_release)> filter(
      seccomp_init(SCMP_ACT_ERRNO(EPERM)), seccomp_release);
  bool ok = filter != nullptr;
  const auto allow = [&](int call, auto... conditions) {
    ok = ok && seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW, call, sizeof...(conditions),
                                conditions...) == 0;
  };
  // `write` and `memfd_create` are for unpacking MiniDebugInfo. No other descriptor is writable.
  for (const int call :
       {SCMP_SYS(pread64), SCMP_SYS(lseek), SCMP_SYS(fstat), SCMP_SYS(close), SCMP_SYS(recvmsg),
        SCMP_SYS(sendmsg), SCMP_SYS(write), SCMP_SYS(memfd_create), SCMP_SYS(brk), SCMP_SYS(munmap),
        SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex), SCMP_SYS(clock_gettime),
        SCMP_SYS(exit), SCMP_SYS(exit_group)})
    allow(call);
  for (const int call : {SCMP_SYS(mmap), SCMP_SYS(mprotect)})
    allow(call, scmp_arg_cmp{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0});
  allow(SCMP_SYS(newfstatat), scmp_arg_cmp{3, SCMP_CMP_EQ, AT_EMPTY_PATH, 0});
  for (const scmp_datum_t command : {F_GETFD, F_DUPFD_CLOEXEC})
    allow(SCMP_SYS(fcntl), scmp_arg_cmp{1, SCMP_CMP_EQ, command, 0});
#ifdef PMUAGENT_SANITIZED
  // UBSan probes memory through a pipe, and ASan asks for the signal stack.
  for (const int call : {SCMP_SYS(pipe2), SCMP_SYS(sigaltstack)}) allow(call);
#endif
  return ok && seccomp_load(filter.get()) == 0;
}

}  // namespace pmuagent

#include "agent/collect/tracing/traced_thread.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <bit>
#include <csignal>

#include <absl/strings/numbers.h>

#include "agent/base/clock.h"
#include "pmuagent/probes.h"

namespace pmuagent {
namespace {

#ifdef PA_X86_64
constexpr auto kPc = &user_regs_struct::rip;
constexpr auto kSp = &user_regs_struct::rsp;
#else
constexpr auto kPc = &user_regs_struct::pc;
constexpr auto kSp = &user_regs_struct::sp;
#endif

bool IsTrapPending(const ProcFs& proc, uint32_t tid) {
  const std::vector<std::string> mask = proc.StatusField(tid, "SigPnd");
  uint64_t signals = 0;
  return !mask.empty() && absl::SimpleHexAtoi(mask.front(), &signals) &&
         (signals >> (SIGTRAP - 1) & 1) != 0;
}

}  // namespace

// The pauses grow, or hundreds of real-time waiters would leave those threads no time to stop.
void WaitUntilStopped(const ProcFs& proc, uint32_t tid) {
  const uint64_t start_ns = MonotonicNs();
  for (int pause_us = 100;; pause_us = std::min(2 * pause_us, 100000)) {
    const std::vector<std::string> state = proc.StatusField(tid, "State");
    if (state.empty() || state.front().find_first_of("TtZ") == 0) return;
    // One that can run only waits for its turn on a crowded CPU.
    if (MonotonicNs() - start_ns > (state.front() == "R" ? 10 : 1) * kNsPerSecond) return;
    usleep(pause_us);
  }
}

TracedThread::TracedThread(const ProcFs& proc, uint32_t tid)
    : proc_(proc),
      tid_(static_cast<pid_t>(tid)),
      is_traced_(ptrace(PTRACE_SEIZE, tid_, 0, 0) == 0 &&
                 ptrace(PTRACE_INTERRUPT, tid_, 0, 0) == 0) {}

// A 32-bit program has a shorter set, with another layout.
std::optional<user_regs_struct> TracedThread::Registers() const {
  if (!is_traced_) return std::nullopt;
  WaitUntilStopped(proc_, tid_);
  user_regs_struct registers{};
  iovec buffer{&registers, sizeof(registers)};
  if (ptrace(PTRACE_GETREGSET, tid_, NT_PRSTATUS, &buffer) != 0 ||
      buffer.iov_len != sizeof(registers))
    return std::nullopt;
  return registers;
}

std::vector<uint64_t> TracedThread::RegisterValues() const {
  const auto words = std::bit_cast<std::array<uint64_t, sizeof(user_regs_struct) / 8>>(
      Registers().value_or(user_regs_struct{}));
  return {words.begin(), words.end()};
}

bool TracedThread::HasRunNothing(uint64_t pc) const {
  const std::optional<user_regs_struct> registers = Registers();
  return registers && (*registers.*kPc == pc || *registers.*kSp == proc_.InitialStackPointer(tid_));
}

// The stop that we have asked for comes before the signal, at which the thread then stops again.
void TracedThread::UndoTrap(uint64_t address) const {
  std::optional<user_regs_struct> registers = Registers();
  if (!registers || *registers.*kPc != address + PA_PC_AFTER_BREAKPOINT) return;
  if (IsTrapPending(proc_, tid_) && ptrace(PTRACE_CONT, tid_, 0, 0) == 0)
    WaitUntilStopped(proc_, tid_);
  siginfo_t signal{};
  if (ptrace(PTRACE_GETSIGINFO, tid_, 0, &signal) != 0 || signal.si_signo != SIGTRAP ||
      signal.si_code != SI_KERNEL)
    return;
  *registers.*kPc = address;
  iovec buffer{&*registers, sizeof(*registers)};
  if (ptrace(PTRACE_SETREGSET, tid_, NT_PRSTATUS, &buffer) == 0) ptrace(PTRACE_DETACH, tid_, 0, 0);
}

}  // namespace pmuagent

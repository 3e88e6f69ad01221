#include "agent/collect/tracing/probe_events.h"

#include "agent/collect/perf/perf_event.h"

namespace pmuagent {

// The program runs whichever CPU the event is on, and though the event is never enabled.
absl::StatusOr<Fd> AttachToProbeEvent(const Machine& machine, const BpfObject& bpf,
                                      const std::string& program, uint64_t cookie,
                                      perf_event_attr attr, const std::string& what, int pid) {
  attr.disabled = 1;
  const Fd event = OpenPerfEvent(attr, pid < 0 ? *machine.online().begin() : -1, -1, pid);
  if (event.valid()) return bpf.AttachToEvent(program, cookie, event);
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
    return SystemFailure("probe " + what, errno);
  if (errno == EACCES || errno == EPERM)
    return Failure("not permitted to probe ", what, "; run as root, or with CAP_SYS_ADMIN");
  if (errno == ENOENT) return UsageError("the kernel has no ", what, "; see /proc/kallsyms");
  return Failure("the kernel refuses to probe ", what, ": ", std::strerror(errno),
                 "; try a function that calls it, or that it calls");
}

absl::StatusOr<Fd> AttachToKernelFunction(const Machine& machine, const BpfObject& bpf,
                                          const std::string& program, uint64_t cookie,
                                          const std::string& function) {
  const auto* kprobes = machine.FindPmu("kprobe");
  if (kprobes == nullptr)
    return Failure("this kernel has no kprobes; boot one with CONFIG_KPROBE_EVENTS");
  perf_event_attr attr = BaseAttr(kprobes->type, 0);
  attr.kprobe_func = reinterpret_cast<uint64_t>(function.c_str());
  return AttachToProbeEvent(machine, bpf, program, cookie, attr, "function " + function);
}

}  // namespace pmuagent

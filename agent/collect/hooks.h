#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/collect/sampler.h"
#include "agent/events/machine.h"
#include "agent/process/proc_fs.h"
#include "agent/symbols/probe_sites.h"

namespace pmuagent {

// The programs that run at anything but an overflow: at tracepoints, probes and context switches.
// Each is attached once, for all CPUs and processes, and filters for itself.
class Hooks {
 public:
  Hooks(const Machine& machine, const ProcFs& proc, const std::vector<Group>& groups,
        const RecordOptions& options)
      : machine_(machine), proc_(proc), groups_(groups), options_(options) {}

  // Finds the probes' places, and says what the sampler has to load for them.
  absl::Status Prepare(SamplerNeeds& needs);

  // Once the counters are open: at a tracepoint, whatever came first runs first.
  absl::Status Attach(Sampler& sampler);
  void Detach();

  std::vector<std::string> probed_files() const;
  const std::set<std::string>& warnings() const { return warnings_; }

 private:
  struct RawHook {
    std::string program;
    std::string tracepoint;
  };
  struct UserProbe {
    std::string program;
    uint64_t cookie;
    const Binary* binary;
    ProbeSite site;
    bool at_return = false;
    int pid = -1;
  };

  absl::Status PrepareEvsel(const Evsel& evsel, SamplerNeeds& needs);
  absl::Status PrepareTracedFunction(uint32_t number);
  absl::Status PrepareWaits(SamplerNeeds& needs);
  absl::StatusOr<const Binary*> OpenBinary(const std::string& name);
  void AddRawHook(const std::string& program, const std::string& tracepoint);
  absl::Status AttachToEvent(Sampler& sampler, const perf_event_attr& attr,
                             const std::string& program, uint64_t cookie, const std::string& what,
                             int pid = -1);
  std::set<int> ProcessesToProbe(const Binary& binary, const std::string& function);
  absl::Status AttachKprobe(Sampler& sampler, const std::string& function,
                            const std::string& program, uint64_t cookie);
  absl::Status AttachUserProbe(Sampler& sampler, const UserProbe& probe);

  const Machine& machine_;
  const ProcFs& proc_;
  const std::vector<Group>& groups_;
  const RecordOptions& options_;
  std::map<std::string, Binary> binaries_;
  std::vector<RawHook> raw_hooks_;
  std::vector<UserProbe> user_probes_;
  std::string resume_function_;  // Where the kernel has no tracepoint for it.
  std::vector<Fd> attachments_;
  std::set<std::string> warnings_;
};

}  // namespace pmuagent

// Attaches BPF to tracepoints, probes and context switches. It runs on the collecting thread.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/collect/kernel/bpf_object.h"
#include "agent/collect/tracing/allocator_probes.h"
#include "agent/collect/tracing/probed_files.h"
#include "agent/plan/events/machine.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent {

// The programs that run at anything but an overflow: at tracepoints, probes and context switches.
// Each is attached once, for all CPUs, and filters for itself.
class Hooks {
 public:
  Hooks(const Machine& machine, const ProcFs& proc, const std::vector<Group>& groups,
        const RecordOptions& options)
      : machine_(machine), proc_(proc), groups_(groups), options_(options) {}

  // Finds the probes' places, and says what has to be loaded for them.
  absl::Status Prepare(TargetReader& reader, BpfNeeds& needs);

  // Once the counters are open: at a tracepoint, whatever came first runs first.
  absl::Status Attach(const BpfObject& bpf, Sandbox& sandbox);
  // Returns what the user should know.
  std::vector<std::string> Detach(const BpfObject& bpf);

  std::vector<std::string> probed_files() const;

 private:
  struct RawHook {
    std::string program;
    std::string tracepoint;
  };

  absl::Status PrepareEvsel(TargetReader& reader, const Evsel& evsel, BpfNeeds& needs);
  absl::Status PrepareTracedFunctions(TargetReader& reader);
  absl::Status PrepareWaits(BpfNeeds& needs);
  absl::StatusOr<const TargetFile*> OpenFile(TargetReader& reader, const std::string& name);
  void AddRawHook(const std::string& program, const std::string& tracepoint);
  absl::Status Keep(absl::StatusOr<Fd> attachment);
  absl::Status AttachUserProbes(const BpfObject& bpf, Sandbox& sandbox);

  const Machine& machine_;
  const ProcFs& proc_;
  const std::vector<Group>& groups_;
  const RecordOptions& options_;
  std::map<std::string, TargetFile> files_;
  std::vector<RawHook> raw_hooks_;
  size_t raw_tracepoint_count_ = 0;
  std::vector<UserProbe> user_probes_;
  std::string resume_function_;  // Where the kernel has no tracepoint for it.
  std::vector<Fd> attachments_;
  std::optional<AllocatorProbes> allocators_;
  std::optional<UserProbes> probes_;  // It comes last, so that its thread ends before what it uses.
};

}  // namespace pmuagent

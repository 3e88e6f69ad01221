// The loaded BPF programs and their maps, by the names that they have in bpf/. Nothing is pinned,
// so all of it ends with the process. The other classes of this folder each use one part of it. It
// does not change once it is loaded, so any thread may use it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/shared_memory.h"
#include "agent/base/status.h"
#include "agent/collect/kernel/bpf_settings.h"
#include "pmuagent/settings.h"

struct sampler_bpf;

namespace pmuagent {

// For a BPF system call that failed with this errno.
absl::Status BpfFailure(StringView action, int error);

class BpfObject {
 public:
  static absl::StatusOr<std::unique_ptr<BpfObject>> Load(const RecordOptions& options,
                                                         const BpfNeeds& needs);
  BpfObject(const BpfObject&) = delete;
  BpfObject& operator=(const BpfObject&) = delete;
  ~BpfObject();

  const pa_settings& settings() const;
  pa_state& state() const;

  int MapFd(const char* name) const;
  // The values of an array that is mapped into our memory.
  template <typename T>
  std::span<T> Array(const char* name) const {
    return arrays_.at(name).As<T>();
  }

  int ProgramFd(const std::string& name) const;
  // How often the kernel has not run it, because another program was running on that CPU.
  uint64_t SkippedRuns(const std::string& program) const;
  // The start and the end of each function's machine code. Empty if the kernel hides addresses.
  std::map<uint64_t, uint64_t> CodeRanges() const;
  // Runs a program in the calling thread. Returns its result, or a negative errno.
  int Run(const char* program, uint64_t argument) const;
  // A program stays attached for as long as the returned descriptor is open.
  absl::StatusOr<Fd> AttachToEvent(const std::string& program, uint64_t cookie,
                                   const Fd& event) const;
  // Adds the descriptor to `links`, and that of the program's deputy if it has one.
  absl::Status AttachToRawTracepoint(const std::string& program, const std::string& tracepoint,
                                     std::vector<Fd>& links) const;
  // The program runs for each thread in our pid namespace, as what it writes is read.
  absl::StatusOr<Fd> IterateOverTasks(const std::string& program) const;

  std::span<const pa_scratch_status> scratch_statuses() const { return scratch_statuses_; }
  // Returns once every program that was running has ended.
  void WaitForRunningPrograms() const;

 private:
  BpfObject() = default;
  absl::Status Configure(const RecordOptions& options, const BpfNeeds& needs);
  void SizeMaps(uint32_t cpu_count);
  absl::Status MapArrays();

  sampler_bpf* bpf_ = nullptr;
  std::map<std::string, SharedMemory, std::less<>> arrays_;
  std::span<const pa_scratch_status> scratch_statuses_;
};

}  // namespace pmuagent

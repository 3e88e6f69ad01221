// Makes the stack of a perf.data sample: from its call chain, and for `--call-graph dwarf` from its
// registers and its copy of the stack, with the same unwinder as a recording's. The reader calls
// it.
#pragma once

#include "agent/collect/perf_data/recorded_tasks.h"

namespace pmuagent {

// With `--call-graph fp,defer`, a sample in the kernel has a cookie in the place of its user
// frames, and a later record has those. Returns the cookie, or 0.
uint64_t DeferredCookieOf(const PerfSample& sample);

class SampleStacks {
 public:
  // It adds the modules and locations to `loaded`, without names.
  SampleStacks(const PerfHeader& header, RecordedFiles& files, const RecordedKernel& kernel,
               LoadedProfile& loaded)
      : header_(header), files_(files), kernel_(kernel), loaded_(loaded) {}

  Stack StackOf(const PerfSample& sample, const Process& process);
  // For a sample that has a cookie. `user_chain` is empty if its record never came.
  Stack StackOfDeferred(PerfSample sample, StringView user_chain, const Process& process);
  // Whether a sample had a copy of its stack, but of another architecture than ours.
  bool met_foreign_stack() const { return met_foreign_stack_; }

 private:
  struct OpenStack {
    std::vector<uint32_t> locations;  // From the leaf.
    pa_cut_reason cut = PA_CUT_UNKNOWN;
  };

  uint32_t LocationAt(uint64_t address, uint8_t mode, const Process& process);
  uint32_t LocationOfFrame(uint64_t frame);
  uint32_t LocationIn(uint32_t module, uint64_t address, bool in_kernel);
  uint32_t ModuleNamed(const std::string& name);
  // These add to `stack` from the leaf on.
  void AddCallChain(const PerfSample& sample, const Process& process, bool kernel_only,
                    OpenStack& stack);
  void AddOpenCalls(const PerfSample& sample, const Process& process, OpenStack& stack);
  void Unwind(const PerfSample& sample, const Process& process, OpenStack& stack);
  bool CanUnwind(const PerfSample& sample);

  const PerfHeader& header_;
  RecordedFiles& files_;
  const RecordedKernel& kernel_;
  LoadedProfile& loaded_;
  absl::flat_hash_map<uint32_t, uint32_t> modules_of_files_;
  absl::flat_hash_map<std::string, uint32_t> other_modules_;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, uint32_t> locations_;
  const std::unique_ptr<pa_sample> unwound_ = std::make_unique<pa_sample>();
  bool met_foreign_stack_ = false;
};

}  // namespace pmuagent

// Makes the stack of a perf.data sample: from its call chain, and for `--call-graph dwarf` from its
// registers and its copy of the stack, with the same unwinder as a recording's.
#pragma once

#include "agent/collect/perf_data/recorded_tasks.h"

namespace pmuagent {

// With `--call-graph fp,defer`, a sample in the kernel has a cookie in the place of its user
// frames, and a later record has those. Returns the cookie, or 0.
uint64_t DeferredCookieOf(const PerfSample& sample);

class SampleStacks {
 public:
  using RawStack = RawSums::RawStack;

  // It describes to the window the frames that are in no file.
  SampleStacks(const PerfHeader& header, RecordedFiles& files, const RecordedKernel& kernel,
               RawWindow& window)
      : header_(header), files_(files), kernel_(kernel), window_(window) {}

  RawStack StackOf(const PerfSample& sample, const Process& process);
  // For a sample that has a cookie. `user_chain` is empty if its record never came.
  RawStack StackOfDeferred(PerfSample sample, StringView user_chain, const Process& process);
  // Whether a sample had a copy of its stack, but of another architecture than ours.
  bool met_foreign_stack() const { return met_foreign_stack_; }

 private:
  uint64_t FrameAt(uint64_t address, uint8_t mode, const Process& process);
  uint64_t FrameInNoFile(StringView module, uint64_t address);
  // A file's id, or else 0 and a name.
  std::pair<uint32_t, StringView> ModuleOf(uint64_t frame) const;
  // These add to `stack` from the leaf on.
  void AddCallChain(const PerfSample& sample, const Process& process, bool kernel_only,
                    RawStack& stack);
  void AddOpenCalls(const PerfSample& sample, const Process& process, RawStack& stack);
  void Unwind(const PerfSample& sample, const Process& process, RawStack& stack);
  bool CanUnwind(const PerfSample& sample);

  const PerfHeader& header_;
  RecordedFiles& files_;
  const RecordedKernel& kernel_;
  RawWindow& window_;
  Interner<std::pair<StringView, uint64_t>> places_in_no_file_;
  const std::unique_ptr<pa_sample> unwound_ = std::make_unique<pa_sample>();
  bool met_foreign_stack_ = false;
};

}  // namespace pmuagent

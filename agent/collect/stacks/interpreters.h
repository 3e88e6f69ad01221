// Gets a thread's interpreted frames where BPF does not meet the interpreter on the native stack:
// when that stack is cut short of it, and when the thread is blocked. Only the unwinder's thread
// uses it.
#pragma once

#include "agent/collect/stacks/process_tracker.h"
#include "agent/collect/stacks/rule_loader.h"
#include "agent/target/runtimes/runtime_set.h"

namespace pmuagent {

class Interpreters {
 public:
  Interpreters(const ProcFs& proc, TargetReader& reader, ProcessTracker& tracker,
               RuleLoader& loader)
      : proc_(proc), reader_(reader), tracker_(tracker), loader_(loader) {}

  // A sample has interpreted frames only once BPF knows the interpreter's binary.
  void Preload(Process& process) { Find(process); }

  // Tells BPF where the interpreter of the sample's process is, if it has one.
  void Publish(const pa_sample& miss, const UnwindTables& tables);

  // Fills in the sample's interpreted frames. The runtimes get what it takes to name them.
  void ReadBlockedThread(pa_sample& sample, const RuntimeSet& runtimes);

 private:
  const MappedFile* Find(Process& process);

  const ProcFs& proc_;
  TargetReader& reader_;
  ProcessTracker& tracker_;
  RuleLoader& loader_;
};

}  // namespace pmuagent

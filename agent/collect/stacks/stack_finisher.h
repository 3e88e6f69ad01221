// Finishes the stack of a sample that its source did not: for BPF, one that met a file, a chunk of
// rules or a runtime that was not loaded, which is called a miss. It finds what was mapped at each
// address, and so loads what BPF lacked. Only the unwinder's thread uses it.
#pragma once

#include "agent/collect/stacks/jits.h"
#include "agent/collect/stacks/process_tracker.h"
#include "agent/collect/stacks/rule_loader.h"
#include "agent/collect/window/raw_sums.h"

namespace pmuagent {

class StackFinisher {
 public:
  StackFinisher(const ProcFs& proc, TargetReader& reader, ProcessTracker& tracker,
                RuleLoader& loader, Jits& jits)
      : proc_(proc), reader_(reader), tracker_(tracker), loader_(loader), jits_(jits) {}

  RawSums::RawStack Finish(const pa_sample& sample, const StackCopy& copy);

 private:
  FrameRule RuleIn(const FileTable::Found& found, uint64_t offset, uint64_t address);
  MappedFile* FindMapping(Process& process, uint64_t address, uint64_t time_ns);
  FrameRule FindRule(Process& process, uint64_t address, uint64_t time_ns);
  FrameRule FindMissedRule(Process& process, const pa_sample& sample, uint64_t address);
  FrameRule FindRuleInCopiedCode(Process& process, const pa_sample& sample, uint64_t address);
  CodeReader CodeReaderOf(const Process& process);

  const ProcFs& proc_;
  TargetReader& reader_;
  ProcessTracker& tracker_;
  RuleLoader& loader_;
  Jits& jits_;
};

}  // namespace pmuagent

#include "agent/collect/stacks/interpreters.h"

#include "agent/collect/stacks/runtime_binaries.h"
#include "agent/collect/stacks/thread_memory.h"

namespace pmuagent {

const MappedFile* Interpreters::Find(Process& process) {
  return FindRuntimeBinary(tracker_, loader_, process, IsInterpreter);
}

void Interpreters::Publish(const pa_sample& miss, const UnwindTables& tables) {
  if (miss.interpreted.run_count != 0) return;
  Process& process = tracker_.processes().Find(miss.task.pid, miss.time_ns);
  // With no pc, the sample was sent only for this.
  if (std::exchange(process.interpreter_was_sought, true) && miss.registers.pc != 0) return;
  if (const MappedFile* interpreter = Find(process))
    tables.PublishInterpreter(miss.task, interpreter->range.start);
}

void Interpreters::ReadBlockedThread(pa_sample& sample, const RuntimeSet& runtimes) {
  tracker_.CatchUp();
  const MappedFile* interpreter = Find(tracker_.processes().Find(sample.task.pid, sample.time_ns));
  if (interpreter == nullptr) return;
  const pa_runtime_layout layout = *loader_.LayoutOf(interpreter->file_id);
  const auto read = std::make_shared<pa_sample>(sample);
  const uint64_t base = interpreter->range.start - interpreter->range.offset;
  if (ReadThread(proc_, reader_, sample, nullptr, *runtimes.Of(layout.kind), [=](auto* access) {
        pa_read_blocked_thread(access, &layout, base, read.get());
        return true;
      }))
    sample = *read;
}

}  // namespace pmuagent

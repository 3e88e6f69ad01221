#include "agent/record/interpreters.h"

#include "agent/base/text.h"
#include "agent/process/process_memory.h"
#include "pmuagent/blocked_thread.h"

namespace pmuagent {
namespace {

struct BlockedThread {
  pa_sample sample;
  std::vector<std::string> messages;
};

BlockedThread ReadFrames(ProcessMemory memory, const pa_runtime_layout& layout, uint64_t base,
                         const pa_sample& sample) {
  struct Context {
    ProcessMemory& memory;
    BlockedThread thread;
  } context{memory, {sample}};
  const pa_thread_access access{&context,
                                [](void* opaque, __u64 address, void* bytes, __u64 count) {
                                  return static_cast<Context*>(opaque)
                                             ->memory.Read(address, count)
                                             .copy(static_cast<char*>(bytes), count) == count;
                                },
                                [](void* opaque, const void* message, __u64 count) {
                                  static_cast<Context*>(opaque)->thread.messages.emplace_back(
                                      static_cast<const char*>(message), count);
                                }};
  pa_read_blocked_thread(&access, &layout, base, &context.thread.sample);
  return std::move(context.thread);
}

}  // namespace

// Opening every file of every process would cost too much. So it opens the first, which is usually
// the executable, and those that are named like an interpreter.
const MappedFile* Interpreters::Find(Process& process) {
  tracker_.LearnOlderMappings(process);
  const std::vector<MappedFile*> mappings = process.space.All();
  for (MappedFile* mapped : mappings) {
    if (mapped == mappings.front() || IsNamedLikeARuntime(BaseName(mapped->range.path)))
      loader_.files().Resolve(process, *mapped);
    if (loader_.LayoutOf(mapped->file_id) != nullptr) return mapped;
  }
  return nullptr;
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
  const auto read = [proc = proc_, layout, sample,
                     base = interpreter->range.start - interpreter->range.offset] {
    return ReadFrames(ProcessMemory(proc, sample.task.pid), layout, base, sample);
  };
  const std::optional<BlockedThread> thread =
      reader_.Open({Blocker::kProcess, sample.task.pid}, read);
  Runtime* runtime = runtimes.Of(layout.kind);
  if (!thread || runtime == nullptr) return;
  sample = thread->sample;
  for (const std::string& message : thread->messages) runtime->OnMessage(message);
}

}  // namespace pmuagent

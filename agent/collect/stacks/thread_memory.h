// Runs a runtime's BPF half in the agent, on the memory of a sample's thread. The unwinder's thread
// calls ReadThread, and the reading happens on its reader's helper thread.
#pragma once

#include "agent/target/process/process_memory.h"
#include "agent/target/runtimes/runtime.h"
#include "agent/target/unwind/stack_copy.h"
#include "pmuagent/runtimes_in_agent.h"

namespace pmuagent {

class ThreadMemory {
 public:
  // With a copy, the stack is read only from that, because the thread has moved on.
  ThreadMemory(const pa_sample& sample, const StackCopy* copy);

  // It may block.
  pa_thread_access Open(const ProcFs& proc);
  const std::vector<std::string>& messages() const { return messages_; }

 private:
  // Between the start of the copy and `stack_end`, only the copy is read.
  bool Read(uint64_t stack_end, uint64_t address, void* bytes, size_t count);

  uint32_t pid_;
  uint64_t stack_start_ = 0;
  uint64_t stack_end_ = 0;       // As far as the stack may go.
  uint64_t last_frame_end_ = 0;  // As far as a frame that begins in the copy is likely to go.
  std::string stack_;
  uint32_t readable_pages_ = 0;
  std::optional<ProcessMemory> memory_;
  std::vector<std::string> messages_;
};

// Returns the result of `read`, or nothing if it has stalled. So it must own all that it uses. The
// runtime gets the messages that it sends.
template <typename Read>
auto ReadThread(const ProcFs& proc, TargetReader& reader, const pa_sample& sample,
                const StackCopy* copy, Runtime& runtime, const Read& read) {
  const auto memory = std::make_shared<ThreadMemory>(sample, copy);
  auto result = reader.Open({Blocker::kProcess, sample.task.pid}, [memory, proc, read] {
    const pa_thread_access access = memory->Open(proc);
    return read(&access);
  });
  if (result) {
    for (const std::string& message : memory->messages()) runtime.OnLateMessage(message);
  }
  return result;
}

}  // namespace pmuagent

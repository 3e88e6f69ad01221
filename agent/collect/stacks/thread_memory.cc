#include "agent/collect/stacks/thread_memory.h"

namespace pmuagent {

ThreadMemory::ThreadMemory(const pa_sample& sample, const StackCopy* copy) : pid_(sample.task.pid) {
  constexpr uint64_t kUsualStackBytes = 8 << 20;
  if (copy == nullptr) return;
  stack_ = std::string(copy->bytes);
  readable_pages_ = copy->readable_pages;
  stack_start_ = stack_.empty() ? sample.registers.values[PA_REG_SP] : copy->address;
  stack_end_ = stack_start_ + kUsualStackBytes;
  if (!stack_.empty()) stack_end_ = std::min<uint64_t>(stack_end_, sample.copy_end);
  // The end of the stack is not always known, and the runtime's own tables may lie soon after it.
  last_frame_end_ = std::min(stack_end_, stack_start_ + stack_.size() + PA_COPY_PAGE_BYTES);
}

bool ThreadMemory::Read(uint64_t stack_end, uint64_t address, void* bytes, size_t count) {
  if (address < stack_start_ || address >= stack_end)
    return memory_->Read(address, count).copy(static_cast<char*>(bytes), count) == count;
  return StackCopy{stack_start_, stack_, readable_pages_}.Read(address, bytes, count);
}

pa_thread_access ThreadMemory::Open(const ProcFs& proc) {
  memory_.emplace(proc, pid_);
  return {this,
          [](void* self, __u64 address, void* bytes, __u64 count) {
            auto& memory = *static_cast<ThreadMemory*>(self);
            return memory.Read(memory.last_frame_end_, address, bytes, count);
          },
          [](void* self, __u64 address, void* bytes, __u64 count) {
            auto& memory = *static_cast<ThreadMemory*>(self);
            return memory.Read(memory.stack_end_, address, bytes, count);
          },
          [](void* self, const void* message, __u64 count) {
            static_cast<ThreadMemory*>(self)->messages_.emplace_back(
                static_cast<const char*>(message), count);
          }};
}

}  // namespace pmuagent

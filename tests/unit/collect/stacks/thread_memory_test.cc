#include "agent/collect/stacks/thread_memory.h"

#include <unistd.h>

#include <gtest/gtest.h>

namespace pmuagent {
namespace {

// A JVM's map of its code cache is often the next mapping after its main thread's stack.
TEST(ThreadMemory, ReadsTablesAboveAStackOfUnknownEndButTakesNoFramesFromThere) {
  const std::string live(1 << 20, 'L');
  const std::string copied(PA_COPY_PAGE_BYTES, 'C');
  const auto start = reinterpret_cast<uint64_t>(live.data());
  const StackCopy copy{start, copied, 1};
  const auto sample = std::make_unique<pa_sample>();
  sample->task.pid = getpid();
  sample->copy_end = UINT64_MAX;
  ThreadMemory memory(*sample, &copy);
  const pa_thread_access access = memory.Open(ProcFs("/proc"));
  const auto byte_at = [&](auto read, uint64_t offset) {
    char byte = 0;
    return read(access.context, start + offset, &byte, 1) ? byte : '-';
  };
  EXPECT_EQ(byte_at(access.read, 8), 'C');
  EXPECT_EQ(byte_at(access.read_stack, 8), 'C');
  EXPECT_EQ(byte_at(access.read, copied.size() + 8), '-');
  EXPECT_EQ(byte_at(access.read, 100'000), 'L');
  EXPECT_EQ(byte_at(access.read_stack, 100'000), '-');
}

}  // namespace
}  // namespace pmuagent

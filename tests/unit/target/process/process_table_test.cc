#include "agent/target/process/process_table.h"

#include <gtest/gtest.h>

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

TEST(ProcessTable, ASampleSeesWhatWasMappedAtItsTime) {
  ProcessTable table;
  table.OnMmap(7, {.start = 100, .end = 200, .path = "old"}, 10);
  table.OnFork(7, 8, 20);
  table.OnMmap(7, {.start = 150, .end = 160, .path = "new"}, 30);
  table.OnExec(8, 40);
  table.OnLoss(50);
  const auto at = [&](uint32_t pid, uint64_t address, uint64_t time) {
    const MappedFile* file = table.Find(pid, time).space.Find(address, time);
    return file == nullptr ? "none" : file->range.path;
  };
  EXPECT_EQ(at(7, 155, 25), "old");
  EXPECT_EQ(at(7, 155, 35), "new");
  EXPECT_EQ(at(7, 160, 35), "old");
  EXPECT_EQ(at(8, 155, 35), "old");
  EXPECT_EQ(at(8, 155, 45), "none");
  EXPECT_EQ(at(7, 155, 55), "none");
}

TEST(ProcessTable, ForgetsAProcessThatWasAskedForAfterItsEnd) {
  const ProcFs proc("/proc");
  ProcessTable table;
  table.Find(getpid(), 10);
  table.Find(5'000'000, 10);  // Beyond the kernel's highest pid.
  for (int round = 0; round < 2; ++round) table.ForgetBefore(MonotonicNs() + 1, proc);
  EXPECT_EQ(table.size(), 1);
}

}  // namespace
}  // namespace pmuagent

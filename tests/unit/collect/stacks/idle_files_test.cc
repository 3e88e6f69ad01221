#include "agent/collect/stacks/idle_files.h"

#include <gmock/gmock.h>

#include "agent/base/clock.h"

namespace pmuagent {
namespace {

using testing::ElementsAre;

TEST(IdleFiles, WithdrawsAWindowBeforeItDrops) {
  IdleFiles retirement;
  const uint64_t later = 1000 * kNsPerSecond;
  EXPECT_THAT(retirement.Judge({2, 3, 4, 5}, {}, 0).withdrawn, ElementsAre());
  EXPECT_THAT(retirement.Judge({2, 3, 4, 5}, {2}, later).withdrawn,
              testing::UnorderedElementsAre(3, 4, 5));
  retirement.Revive(3);
  EXPECT_THAT(retirement.Judge({2, 3, 4, 5}, {4}, later).dropped, ElementsAre(5));
}

TEST(IdleFiles, KeepsThe96ThatWereUsedLast) {
  IdleFiles retirement;
  std::vector<uint32_t> held;
  for (uint32_t id = 98; id > 0; --id) {
    held.push_back(id);
    retirement.Judge({id}, {id}, held.size());
  }
  EXPECT_THAT(retirement.Judge(held, {}, kNsPerSecond).withdrawn, ElementsAre(97, 98));
}

}  // namespace
}  // namespace pmuagent

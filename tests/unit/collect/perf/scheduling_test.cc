#include <fnmatch.h>

#include <random>

#include <gmock/gmock.h>

#include "agent/collect/kernel/comm_glob.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/rotation.h"

namespace pmuagent {
namespace {

TEST(Rotation, EachCpuSharesTurnsAmongItsOwnGroups) {
  std::mt19937 random(1);
  std::vector<std::pair<int, uint32_t>> entries;
  entries.reserve(40);
  for (uint32_t group = 0; group < 40; ++group) entries.emplace_back(group % 7 * 3, group);
  for (size_t at_once = 1; at_once < 8; ++at_once) {
    std::shuffle(entries.begin(), entries.end(), random);
    RotationQueue queue;
    std::map<int, std::map<uint32_t, int>> turns;
    for (const auto& [cpu, group] : entries) {
      queue.Add(cpu, group);
      turns[cpu][group] = 0;
    }
    for (int round = 0; round < 500; ++round) {
      const int cpu = entries[random() % entries.size()].first;
      for (const uint32_t group : queue.TakeTurn(cpu, at_once)) ++turns[cpu].at(group);
      std::set<int> counts;
      for (const auto& [group, count] : turns[cpu]) counts.insert(count);
      ASSERT_LE(*counts.rbegin() - *counts.begin(), 1);
      ASSERT_GT(*counts.rbegin(), 0);
    }
  }
}

TEST(CommGlob, AgreesWithFnmatch) {
  std::mt19937 random(1);
  const std::vector<std::string> parts = {"a", "b", "*", "?", "[ab]", "[!a]", "\\*"};
  for (int round = 0; round < 1000; ++round) {
    std::string glob;
    std::string name;
    for (auto count = random() % 6; count > 0; --count) glob += parts[random() % parts.size()];
    for (auto count = random() % 6; count > 0; --count) name += "ab*"[random() % 3];
    const pa_glob compiled = *CompileCommGlob(glob);
    EXPECT_EQ(pa_glob_matches(&compiled, name.c_str()), fnmatch(glob.c_str(), name.c_str(), 0) == 0)
        << glob << " " << name;
  }
  EXPECT_FALSE(CompileCommGlob("sixteen-letters!").ok());
}

TEST(HostChecks, KnowsTheKernelsThatLockUp) {
  EXPECT_TRUE(UserReadsCanLockUp("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)"));
  EXPECT_FALSE(UserReadsCanLockUp("6.1.0-40-amd64", "#1 SMP Debian 6.1.153-1 (2025-09-20)"));
  EXPECT_TRUE(UserReadsCanLockUp("6.2.0-39-generic", "#40-Ubuntu"));
  EXPECT_FALSE(UserReadsCanLockUp("6.3.10", "#1"));
  EXPECT_TRUE(UserReadsCanLockUp("5.19.0-50-generic", "#50-Ubuntu"));
  EXPECT_FALSE(UserReadsCanLockUp("5.14.0-570.12.1.el9_6.x86_64", "#1 SMP"));
}

}  // namespace
}  // namespace pmuagent

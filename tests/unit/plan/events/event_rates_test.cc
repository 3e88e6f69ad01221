#include "agent/plan/events/event_rates.h"

#include <gmock/gmock.h>

#include "agent/plan/events/planner.h"
#include "tests/unit/plan/events/described_machines.h"

namespace pmuagent {
namespace {

// What the cores can do in a cycle, by their width and the bandwidth of their caches. A period has
// room for twice the rate that is assumed, and one that is far longer than needed wastes samples.
TEST(EventRates, AreNeitherBelowHalfNorFarAboveWhatACoreCanDo) {
  for (const auto& [name, spec, most] :
       {std::tuple{"icelake-server", "cycles", 1.0},
        {"icelake-server", "instructions", 5},
        {"icelake-server", "slots", 5},
        {"icelake-server", "cache-misses", 0.15},
        {"icelake-server", "branch-misses", 0.1},
        {"icelake-server", "L1-dcache-load-misses", 0.75},
        {"icelake-server", "cpu/event=0x0e,umask=1,cmask=1/", 1},
        {"icelake-server", "r148/name='l1d_pend_miss.pending'/", 12},
        {"alderlake", "cpu_atom/r473,name='topdown_bad_speculation.mispredict'/", 5},
        {"zen", "cache-misses", 0.4},
        {"zen", "ibs_op//", 1},
        {"neoverse", "cache-misses", 0.4}}) {
    const DescribedMachine machine(name);
    const double per_cycle = ResolveSpec(*machine, spec).value().at(0).rates.fastest / 4e9;
    EXPECT_THAT(per_cycle, testing::AllOf(testing::Ge(most / 2), testing::Le(3 * most)))
        << name << " " << spec;
  }
}

TEST(EventRates, FollowAFastClock) {
  const DescribedMachine described("skylake-client");
  const std::string folder = described.root() + "/devices/system/cpu/cpu0/cpufreq";
  std::filesystem::create_directories(folder);
  std::ofstream(folder + "/cpuinfo_max_freq") << "5800000\n";
  EXPECT_EQ(ResolveSpec(*described, "cycles").value().at(0).rates.fastest, 5.8e9);
}

}  // namespace
}  // namespace pmuagent

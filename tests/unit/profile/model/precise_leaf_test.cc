#include "agent/profile/model/precise_leaf.h"

#include <gmock/gmock.h>

namespace pmuagent {
namespace {

using testing::ElementsAre;

// The addresses of the stack that results. Each function has 0x100 bytes; `script` is interpreted.
std::vector<uint64_t> Placed(const std::vector<uint64_t>& interrupted, uint64_t precise,
                             bool has_names = true) {
  constexpr uint64_t kScript = 0x900;
  Profile profile{.modules = {{"app"}, {.path = "[script]", .is_interpreted = true}}};
  const auto add = [&](uint64_t address) {
    profile.locations.push_back({.module = address == kScript ? 1U : 0U,
                                 .address = address,
                                 .offset_in_function = has_names ? 0 : address % 0x100,
                                 .calls = {{has_names ? std::to_string(address / 0x100) : ""}}});
    return static_cast<uint32_t>(profile.locations.size() - 1);
  };
  Stack stack;
  std::vector<uint32_t> locations;
  locations.reserve(interrupted.size());
  for (const uint64_t address : interrupted) locations.push_back(add(address));
  stack.locations = locations;
  PlacePreciseLeaf(profile, add(precise), stack);
  std::vector<uint64_t> addresses;
  addresses.reserve(stack.locations.size());
  for (const uint32_t index : stack.locations)
    addresses.push_back(profile.locations[index].address);
  return addresses;
}

TEST(PreciseLeaf, ReplacesWhatRanAfterIt) {
  for (const bool has_names : {true, false}) {
    EXPECT_THAT(Placed({0x110, 0x220}, 0x210, has_names), ElementsAre(0x110, 0x210));
    EXPECT_THAT(Placed({0x110, 0x220, 0x330}, 0x210, has_names), ElementsAre(0x110, 0x210));
    EXPECT_THAT(Placed({0x110, 0x220}, 0x310, has_names), ElementsAre(0x110, 0x220, 0x310));
    EXPECT_THAT(Placed({0x220, 0x220, 0x230}, 0x210, has_names), ElementsAre(0x220, 0x220, 0x210));
  }
  EXPECT_THAT(Placed({}, 0x210), ElementsAre(0x210));
}

TEST(PreciseLeaf, KeepsTheFramesOfAnInterpreter) {
  EXPECT_THAT(Placed({0x110, 0x220, 0x900, 0x900, 0x330}, 0x210),
              ElementsAre(0x110, 0x210, 0x900, 0x900));
}

}  // namespace
}  // namespace pmuagent

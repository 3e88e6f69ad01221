#include "agent/profile/model/precise_leaf.h"

namespace pmuagent {
namespace {

// An interrupt is late by some hundreds of instructions at most, which make few nested calls.
constexpr size_t kMostCallsInSkid = 8;

bool IsSameFunction(const Location& a, const Location& b) {
  const std::string& name = a.calls.front().function;
  if (a.module != b.module || name != b.calls.front().function) return false;
  // Where neither a name nor CFI tells functions apart, the leaf has most likely stayed in its own.
  return !name.empty() || (a.offset_in_function == 0 && b.offset_in_function == 0) ||
         a.address - a.offset_in_function == b.address - b.offset_in_function;
}

}  // namespace

void PlacePreciseLeaf(Profile& profile, uint32_t precise, Stack& stack) {
  std::vector<uint32_t> locations = stack.locations.Unpack();
  const auto is_interpreted = [&](size_t index) {
    return profile.modules[profile.locations[locations[index]].module].is_interpreted;
  };
  size_t calls = 0;
  for (size_t index = locations.size(); index-- > 0 && calls <= kMostCallsInSkid;) {
    if (is_interpreted(index)) continue;
    ++calls;
    if (!IsSameFunction(profile.locations[locations[index]], profile.locations[precise])) continue;
    locations[index] = precise;
    // The frames that an interpreter runs stay below it.
    while (index + 1 < locations.size() && is_interpreted(index + 1)) ++index;
    locations.resize(index + 1);
    stack.locations = locations;
    return;
  }
  // The precise instruction's function is not on the stack, so it returned before the interrupt.
  // The interrupted function is taken as its caller, without the calls inlined at the interrupt.
  if (!locations.empty() && profile.locations[locations.back()].calls.size() > 1) {
    Location caller = profile.locations[locations.back()];
    caller.calls.resize(1);
    locations.back() = profile.locations.size();
    profile.locations.push_back(std::move(caller));
  }
  locations.push_back(precise);
  stack.locations = locations;
}

}  // namespace pmuagent

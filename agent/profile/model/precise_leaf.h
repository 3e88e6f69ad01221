// Joins the instruction that a precise event blames to the stack of the interrupt that followed it.
// It runs once for each distinct stack, when the frames have their names.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/profile/model/profile.h"

namespace pmuagent {

// Makes `precise` the leaf. The thread may have entered or left functions before the interrupt
// came, so the frames that it has entered since are taken off.
void PlacePreciseLeaf(Profile& profile, uint32_t precise, Stack& stack);

}  // namespace pmuagent

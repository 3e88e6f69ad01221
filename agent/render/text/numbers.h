// Formats numbers for people to read.
#pragma once

#include <cstdint>
#include <string>

#include "agent/profile/model/profile.h"

namespace pmuagent {

std::string ThreeDigits(double value);

// `1.99 s`, `52.1M`, `3.20 Joules`
std::string Amount(double count, const Event& event);

double Share(uint64_t part, uint64_t whole);
std::string Percent(double share);

}  // namespace pmuagent

// Finds where in a file to put a probe that the user has named. It runs in the sandbox.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/target/elf/binary.h"

namespace pmuagent {

struct ProbeSite {
  uint64_t offset = 0;
  uint64_t semaphore_offset = 0;  // Of a USDT probe that the program tests for.

  auto operator<=>(const ProbeSite&) const = default;
};

// Every function of that name, mangled or not: overloads, and static ones of several files.
absl::StatusOr<std::vector<ProbeSite>> FindFunctionSites(const Binary& binary,
                                                         const std::string& name);

// `name` is PROVIDER:NAME.
absl::StatusOr<std::vector<ProbeSite>> FindUsdtSites(const Binary& binary, const std::string& name);

bool IsGoProgram(const Binary& binary);

}  // namespace pmuagent

// For tests that build and record tests/workloads/lives.c in one way or another.
#pragma once

#include "tests/live/harness.h"

namespace pmuagent::live {

// `build NAME FLAGS` builds lives.c as NAME, with NAME_work as the function that spins.
inline constexpr char kFunctions[] = R"(set -e
    build() { name=$1; shift; ${CC:-cc} -O2 -fno-optimize-sibling-calls -pthread -DWORK=${name}_work -o $name "$SOURCES/lives.c" "$@"; }
    record() { pmuagent --format json -e cpu-clock:u "$@"; }
    )";

inline Recording Script(const std::string& script) { return Recording(kFunctions + script); }

inline double Share(const Recording& run, const std::string& part) {
  return run.ShareWith("cpu-clock:u", part);
}

}  // namespace pmuagent::live

// The names of the top-down metrics, which are the same on every CPU. Planning makes the metrics,
// and the text report explains them.
#pragma once

namespace pmuagent {

// A metric of level 1, and the two of level 2 that it splits into.
struct TopdownCategory {
  const char* name;
  const char* description;
  const char* first;
  const char* first_description;
  const char* rest;
  const char* rest_description;
};

// On AMD, the fifth part of level 1. It has no level 2.
inline constexpr char kSmtContention[] = "smt_contention";

inline constexpr TopdownCategory kTopdownCategories[] = {
    {"frontend_bound", "slots left empty because instructions were not fetched and decoded in time",
     "fetch_latency",
     "slots lost while the front end delivered nothing, as after a miss in the instruction cache",
     "fetch_bandwidth", "slots lost while the front end delivered too little"},
    {"bad_speculation", "slots spent on work that was thrown away", "branch_mispredicts",
     "slots lost to mispredicted branches", "machine_clears",
     "slots lost to other restarts of the pipeline"},
    {"backend_bound", "slots left empty because earlier operations had not finished",
     "memory_bound", "slots lost while waiting for loads and stores", "core_bound",
     "slots lost while waiting for arithmetic"},
    {"retiring", "slots that did useful work", "heavy_operations",
     "useful slots spent on instructions that need many operations", "light_operations",
     "useful slots spent on simple instructions"}};

}  // namespace pmuagent

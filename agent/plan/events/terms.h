// Turns the terms of `pmu/term=1,.../` into the fields of an evsel.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/plan/events/evsel.h"
#include "agent/plan/events/generic_events.h"
#include "agent/plan/events/machine.h"
#include "agent/plan/events/syntax.h"

namespace pmuagent {

// An evsel on `pmu` with nothing chosen yet.
Evsel BlankEvsel(const Pmu& pmu);

// An event that BPF counts. A `dummy` keeps its place in the group.
Evsel EvselOfHook(const Machine& machine, Hook hook);

// A generic event, bound to `pmu` where the machine has several kinds of core.
Evsel GenericEvsel(const Machine& machine, const Pmu& pmu, const GenericEvent& event);

// The number in `r1a8` or `r0x1a8`; nothing if the word is not of that form.
std::optional<absl::StatusOr<uint64_t>> ParseRawCode(const Word& word);

// `pmu/terms/`. Terms that make no difference here add to `warnings`.
absl::StatusOr<Evsel> EncodePmuTerms(const Machine& machine, const Pmu& pmu,
                                     const std::vector<Term>& terms,
                                     std::vector<std::string>& warnings);

// The terms of an event that is already encoded, as in `cycles/period=1000/`.
absl::Status ApplyCommonTerms(const std::vector<Term>& terms, Evsel& evsel,
                              std::vector<std::string>& warnings);

}  // namespace pmuagent

// Reads and writes the text of a metric's formula, in the syntax of perf's metric tables. It serves
// `-M`, the vendors' tables and stored profiles. Any thread may call it.
#pragma once

#include "agent/plan/metrics/expression.h"

namespace pmuagent {

// Events, other metrics and `#literals` become names. `pmu@terms@u` is the name `pmu/terms/u`, and
// a function of a name, such as `has_event(x)`, is the name `#has_event:x`. `$3` is the count of
// evsel 3.
absl::StatusOr<Expression> ParseFormula(StringView text);

// With `$3` for a count, so that ParseFormula gives the same expression back.
std::string StoredFormula(const Expression& expression);

// For people, with the events' names.
std::string FormulaText(const Expression& expression,
                        const std::function<std::string(EvselId)>& name_of);

}  // namespace pmuagent

// The columns that a report computes from others, such as IPC. Each is a named Expression, which
// the reports evaluate for each row.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/plan/metrics/expression.h"
#include "agent/profile/model/columns.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// With 30 samples a count's standard error is still 18%.
inline constexpr uint64_t kSamplesForCertainty = 30;

struct DerivedColumn {
  std::string name;  // `IPC`, `per 1k insn`, `per ms`
  Expression expression;
  bool higher_is_better = false;
  bool is_biased = false;  // Short threads have left much of one of its events unsampled.

  // Gives nothing where a divisor has no count.
  std::optional<double> In(const Columns& columns) const;
  bool IsUncertainIn(const Columns& columns) const;
};

// The ratio that matters for a member, within its group; none for the leader, or if an event is
// skewed.
std::optional<DerivedColumn> DerivedColumnFor(const Event& member,
                                              const std::vector<Event>& events);

// Its name where no heading gives the member's: `IPC`, `page-faults per ms`.
inline std::string TitleOf(const DerivedColumn& ratio, const Event& member) {
  return ratio.higher_is_better ? ratio.name : member.name + " " + ratio.name;
}

}  // namespace pmuagent

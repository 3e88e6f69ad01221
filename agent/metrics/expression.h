// Arithmetic over the counts of events, such as `1000 * misses / instructions`. A report evaluates
// one for each row to fill a derived column. An expression never changes, so any thread may use it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "agent/events/evsel.h"

namespace pmuagent {

// `factor * numerator / denominator`. Only of this form can we say how noisy its value is.
struct Quotient {
  EvselId numerator = 0;
  EvselId denominator = 0;
  double factor = 1;
};

class Expression {
 public:
  static Expression Constant(double value) { return {Kind::kConstant, value, 0}; }
  static Expression CountOf(EvselId event) { return {Kind::kCount, 0, event}; }
  Expression operator+(const Expression& right) const { return With(Kind::kAdd, right); }
  Expression operator-(const Expression& right) const { return With(Kind::kSubtract, right); }
  Expression operator*(const Expression& right) const { return With(Kind::kMultiply, right); }
  Expression operator/(const Expression& right) const { return With(Kind::kDivide, right); }

  // Gives nothing if it would divide by zero.
  std::optional<double> Evaluate(const std::function<double(EvselId)>& count_of) const;
  std::set<EvselId> Events() const;
  std::optional<Quotient> AsQuotient() const;

 private:
  enum class Kind { kConstant, kCount, kAdd, kSubtract, kMultiply, kDivide };

  Expression(Kind kind, double constant, EvselId event)
      : kind_(kind), constant_(constant), event_(event) {}
  Expression With(Kind operation, const Expression& right) const;

  Kind kind_;
  double constant_;
  EvselId event_;
  std::shared_ptr<const Expression> left_;
  std::shared_ptr<const Expression> right_;
};

}  // namespace pmuagent

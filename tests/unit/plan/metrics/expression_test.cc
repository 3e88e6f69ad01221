#include "agent/plan/metrics/expression.h"

#include <gtest/gtest.h>

namespace pmuagent {
namespace {

double TenTimesTheId(EvselId id) { return 10.0 * id; }

TEST(Expression, CombinesSeveralEvents) {
  const auto count = Expression::CountOf;
  const Expression rest =
      Expression::Constant(1) - (count(1) + count(2)) / (Expression::Constant(4) * count(3));
  EXPECT_EQ(rest.Evaluate(TenTimesTheId), 0.75);
  EXPECT_EQ(rest.Events(), (std::set<EvselId>{1, 2, 3}));
  EXPECT_FALSE(rest.AsQuotient());
  EXPECT_FALSE((count(1) + count(2) / count(0)).Evaluate(TenTimesTheId));
}

TEST(Expression, KnowsAScaledQuotient) {
  const Quotient quotient =
      (Expression::Constant(1000) * Expression::CountOf(4) / Expression::CountOf(7))
          .AsQuotient()
          .value();
  EXPECT_EQ(std::tuple(quotient.numerator, quotient.denominator, quotient.factor),
            std::tuple(4U, 7U, 1000.0));
}

}  // namespace
}  // namespace pmuagent

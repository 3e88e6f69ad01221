#include "agent/plan/metrics/expression.h"

#include <algorithm>
#include <cmath>

namespace pmuagent {
namespace {

double Operate(Expression::Kind operation, double left, double right) {
  using enum Expression::Kind;
  switch (operation) {
    case kOr:
      return left != 0 || right != 0;
    case kXor:
      return (left != 0) != (right != 0);
    case kAnd:
      return left != 0 && right != 0;
    case kLess:
      return left < right;
    case kGreater:
      return left > right;
    case kAdd:
      return left + right;
    case kSubtract:
      return left - right;
    case kMultiply:
      return left * right;
    case kDivide:
      return right != 0 ? left / right : NAN;
    case kMin:
      return std::min(left, right);
    default:
      return std::max(left, right);
  }
}

}  // namespace

Expression Expression::Apply(Kind operation, std::vector<Expression> operands) {
  const auto is_constant = [](const Expression& operand) {
    return operand.kind() == Kind::kConstant;
  };
  const auto is_zero = [&](const Expression& operand) {
    return is_constant(operand) && operand.constant() == 0;
  };
  if (operation == Kind::kIf && is_constant(operands[0]))
    return operands[is_zero(operands[0]) ? 2 : 1];
  if (operation == Kind::kMultiply && std::ranges::any_of(operands, is_zero)) return Constant(0);
  if (std::ranges::all_of(operands, is_constant)) {
    const double value = Operate(operation, operands[0].constant(), operands[1].constant());
    if (std::isfinite(value)) return Constant(value);
  }
  Node node{.kind = operation, .operands = std::move(operands)};
  for (const Expression& operand : node.operands) {
    node.operations += operand.node_->operations;
    node.depth = std::max(node.depth, operand.node_->depth + 1);
  }
  return Expression(std::move(node));
}

absl::Status Expression::CheckSize() const {
  if (node_->operations <= kMaxOperations && node_->depth <= kMaxDepth) return absl::OkStatus();
  return UsageError("the formula has more than ", kMaxOperations, " terms, or is more than ",
                    kMaxDepth, " operations deep; split it into smaller metrics");
}

std::optional<double> Expression::Evaluate(const std::function<double(EvselId)>& count_of,
                                           double seconds) const {
  if (kind() == Kind::kConstant) return constant();
  if (kind() == Kind::kCount) return count_of(event());
  if (kind() == Kind::kSeconds) return seconds != 0 ? std::optional(seconds) : std::nullopt;
  if (kind() == Kind::kName) return std::nullopt;
  const std::optional<double> first = operands()[0].Evaluate(count_of, seconds);
  if (!first) return std::nullopt;
  if (kind() == Kind::kIf) return operands()[*first != 0 ? 1 : 2].Evaluate(count_of, seconds);
  const std::optional<double> second = operands()[1].Evaluate(count_of, seconds);
  const double result = second ? Operate(kind(), *first, *second) : NAN;
  return std::isfinite(result) ? std::optional(result) : std::nullopt;
}

void Expression::ForEachLeaf(const std::function<void(const Expression&)>& visit) const {
  if (operands().empty()) visit(*this);
  for (const Expression& operand : operands()) operand.ForEachLeaf(visit);
}

std::set<EvselId> Expression::Events() const {
  std::set<EvselId> events;
  ForEachLeaf([&](const Expression& leaf) {
    if (leaf.kind() == Kind::kCount) events.insert(leaf.event());
  });
  return events;
}

std::vector<std::string> Expression::Names() const {
  std::set<std::string> seen;
  std::vector<std::string> names;
  ForEachLeaf([&](const Expression& leaf) {
    if (leaf.kind() == Kind::kName && seen.insert(leaf.name()).second) names.push_back(leaf.name());
  });
  return names;
}

std::optional<Quotient> Expression::AsQuotient() const {
  if (kind() != Kind::kDivide || operands()[1].kind() != Kind::kCount) return std::nullopt;
  const Expression& above = operands()[0];
  const EvselId below = operands()[1].event();
  if (above.kind() == Kind::kCount) return Quotient{above.event(), below};
  if (above.kind() == Kind::kMultiply && above.operands()[0].kind() == Kind::kConstant &&
      above.operands()[1].kind() == Kind::kCount)
    return Quotient{above.operands()[1].event(), below, above.operands()[0].constant()};
  return std::nullopt;
}

absl::StatusOr<Expression> Expression::ReplaceNames(const NameLookup& look_up) const {
  if (kind() == Kind::kName) return look_up(name());
  if (operands().empty()) return *this;
  std::vector<Expression> replaced;
  for (const Expression& operand : operands()) {
    ASSIGN_OR_RETURN(replaced.emplace_back(), operand.ReplaceNames(look_up));
    if (kind() == Kind::kIf && replaced[0].kind() == Kind::kConstant)
      return operands()[replaced[0].constant() != 0 ? 1 : 2].ReplaceNames(look_up);
  }
  Expression result = Apply(kind(), std::move(replaced));
  RETURN_IF_ERROR(result.CheckSize());
  return result;
}

Expression Expression::Renumbered(const std::function<EvselId(EvselId)>& new_id) const {
  if (kind() == Kind::kCount) return CountOf(new_id(event()));
  Node node = *node_;
  for (Expression& operand : node.operands) operand = operand.Renumbered(new_id);
  return Expression(std::move(node));
}

}  // namespace pmuagent

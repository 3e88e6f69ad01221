#include "agent/metrics/expression.h"

namespace pmuagent {

Expression Expression::With(Kind operation, const Expression& right) const {
  Expression result(operation, 0, 0);
  result.left_ = std::make_shared<Expression>(*this);
  result.right_ = std::make_shared<Expression>(right);
  return result;
}

std::optional<double> Expression::Evaluate(const std::function<double(EvselId)>& count_of) const {
  if (kind_ == Kind::kConstant) return constant_;
  if (kind_ == Kind::kCount) return count_of(event_);
  const std::optional<double> left = left_->Evaluate(count_of);
  const std::optional<double> right = right_->Evaluate(count_of);
  if (!left || !right) return std::nullopt;
  if (kind_ == Kind::kAdd) return *left + *right;
  if (kind_ == Kind::kSubtract) return *left - *right;
  if (kind_ == Kind::kMultiply) return *left * *right;
  if (*right == 0) return std::nullopt;
  return *left / *right;
}

std::set<EvselId> Expression::Events() const {
  if (kind_ == Kind::kConstant) return {};
  if (kind_ == Kind::kCount) return {event_};
  std::set<EvselId> events = left_->Events();
  events.merge(right_->Events());
  return events;
}

std::optional<Quotient> Expression::AsQuotient() const {
  if (kind_ != Kind::kDivide || right_->kind_ != Kind::kCount) return std::nullopt;
  if (left_->kind_ == Kind::kCount) return Quotient{left_->event_, right_->event_};
  if (left_->kind_ == Kind::kMultiply && left_->left_->kind_ == Kind::kConstant &&
      left_->right_->kind_ == Kind::kCount) {
    return Quotient{left_->right_->event_, right_->event_, left_->left_->constant_};
  }
  return std::nullopt;
}

}  // namespace pmuagent

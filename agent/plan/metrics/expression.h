// Arithmetic over the counts of events, such as `1000 * misses / instructions`. A report evaluates
// one for each row to fill a derived column. An expression never changes, so any thread may use it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "agent/base/status.h"
#include "agent/plan/events/evsel.h"

namespace pmuagent {

// `factor * numerator / denominator`, the form of the ratios that reports add by themselves.
struct Quotient {
  EvselId numerator = 0;
  EvselId denominator = 0;
  double factor = 1;
};

class Expression {
 public:
  enum class Kind {
    kConstant,
    kCount,
    kSeconds,  // For how long the events were counted.
    kName,     // Something that has not been looked up yet.
    kOr,
    kXor,
    kAnd,
    kLess,
    kGreater,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kMin,
    kMax,
    kIf  // Its operands are the condition, the value if that holds, and the value if not.
  };
  // Larger ones are refused, so that no formula can exhaust the stack or take long.
  static constexpr size_t kMaxOperations = 20'000;
  static constexpr size_t kMaxDepth = 200;

  Expression() : Expression(Node{}) {}
  static Expression Constant(double value) { return Expression({.constant = value}); }
  static Expression CountOf(EvselId event) {
    return Expression({.kind = Kind::kCount, .event = event});
  }
  static Expression Seconds() { return Expression({.kind = Kind::kSeconds}); }
  static Expression Named(std::string name) {
    return Expression({.kind = Kind::kName, .name = std::move(name)});
  }
  // What depends on no count is worked out at once, so that it needs no events.
  static Expression Apply(Kind operation, std::vector<Expression> operands);

  Expression operator+(const Expression& right) const { return Apply(Kind::kAdd, {*this, right}); }
  Expression operator-(const Expression& right) const {
    return Apply(Kind::kSubtract, {*this, right});
  }
  Expression operator*(const Expression& right) const {
    return Apply(Kind::kMultiply, {*this, right});
  }
  Expression operator/(const Expression& right) const {
    return Apply(Kind::kDivide, {*this, right});
  }

  Kind kind() const { return node_->kind; }
  double constant() const { return node_->constant; }
  EvselId event() const { return node_->event; }
  const std::string& name() const { return node_->name; }
  const std::vector<Expression>& operands() const { return node_->operands; }
  absl::Status CheckSize() const;

  // Gives nothing if it would divide by zero.
  std::optional<double> Evaluate(const std::function<double(EvselId)>& count_of,
                                 double seconds = 0) const;
  std::set<EvselId> Events() const;
  // Each once, from left to right.
  std::vector<std::string> Names() const;
  std::optional<Quotient> AsQuotient() const;

  // A branch that is never taken is left out, so its names need not exist.
  using NameLookup = std::function<absl::StatusOr<Expression>(const std::string& name)>;
  absl::StatusOr<Expression> ReplaceNames(const NameLookup& look_up) const;
  Expression Renumbered(const std::function<EvselId(EvselId)>& new_id) const;

 private:
  struct Node {
    Kind kind = Kind::kConstant;
    double constant = 0;
    EvselId event = 0;
    std::string name;
    std::vector<Expression> operands;
    size_t operations = 1;
    size_t depth = 1;
  };

  explicit Expression(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  void ForEachLeaf(const std::function<void(const Expression&)>& visit) const;

  std::shared_ptr<const Node> node_;
};

}  // namespace pmuagent

#include "agent/plan/metrics/formula.h"

#include <charconv>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "agent/plan/events/syntax.h"

namespace pmuagent {
namespace {

using Kind = Expression::Kind;

struct Operator {
  char symbol;
  Kind kind;
  int precedence;
};
constexpr int kPrecedenceOfIf = 0;
constexpr Operator kOperators[] = {
    {'|', Kind::kOr, 1},       {'^', Kind::kXor, 2},      {'&', Kind::kAnd, 3},
    {'<', Kind::kLess, 4},     {'>', Kind::kGreater, 4},  {'+', Kind::kAdd, 5},
    {'-', Kind::kSubtract, 5}, {'*', Kind::kMultiply, 6}, {'/', Kind::kDivide, 6}};
constexpr char kSecondsName[] = "duration_time";

bool IsLetterOfName(char letter) {
  return absl::ascii_isalnum(letter) || absl::StrContains("_.:", letter);
}

class FormulaParser {
 public:
  explicit FormulaParser(StringView text) : text_(text) {}

  absl::StatusOr<Expression> Whole() {
    ASSIGN_OR_RETURN(Expression expression, Conditional());
    Peek();
    if (position_ != text_.size()) return Expected("an operator");
    return expression;
  }

 private:
  char At(size_t position) const { return position < text_.size() ? text_[position] : '\0'; }

  char Peek() {
    while (absl::ascii_isspace(At(position_))) ++position_;
    return At(position_);
  }

  bool Take(char wanted) {
    if (Peek() != wanted) return false;
    ++position_;
    return true;
  }

  bool TakeKeyword(StringView word) {
    Peek();
    if (!absl::StartsWithIgnoreCase(StringView(text_).substr(position_), word) ||
        IsLetterOfName(At(position_ + word.size())))
      return false;
    position_ += word.size();
    return true;
  }

  absl::Status Expected(StringView wanted) {
    Peek();
    return ErrorAt(position_,
                   absl::StrCat("expected ", wanted,
                                "; write a formula like page-faults / (cpu-clock / 1e6)"));
  }

  static absl::StatusOr<Expression> Checked(Kind operation, std::vector<Expression> operands) {
    Expression result = Expression::Apply(operation, std::move(operands));
    RETURN_IF_ERROR(result.CheckSize());
    return result;
  }

  // Every way back into the grammar passes through here or through a sign, which both count.
  absl::Status Descend() {
    if (++nesting_ <= 2 * Expression::kMaxDepth) return absl::OkStatus();
    return ErrorAt(position_, "the formula is nested too deeply; split it into smaller metrics");
  }

  // `A if CONDITION else B`
  absl::StatusOr<Expression> Conditional() {
    RETURN_IF_ERROR(Descend());
    ASSIGN_OR_RETURN(Expression value, Binary(1));
    if (TakeKeyword("if")) {
      ASSIGN_OR_RETURN(const Expression condition, Binary(1));
      if (!TakeKeyword("else")) return Expected("`else`");
      ASSIGN_OR_RETURN(const Expression otherwise, Conditional());
      ASSIGN_OR_RETURN(value, Checked(Kind::kIf, {condition, value, otherwise}));
    }
    --nesting_;
    return value;
  }

  absl::StatusOr<Expression> Binary(int lowest_precedence) {
    ASSIGN_OR_RETURN(Expression left, Operand());
    for (;;) {
      const Operator* found = std::ranges::find(kOperators, Peek(), &Operator::symbol);
      if (found == std::end(kOperators) || found->precedence < lowest_precedence) return left;
      ++position_;
      ASSIGN_OR_RETURN(const Expression right, Binary(found->precedence + 1));
      ASSIGN_OR_RETURN(left, Checked(found->kind, {left, right}));
    }
  }

  absl::StatusOr<Expression> Operand() {
    if (Take('-')) {
      RETURN_IF_ERROR(Descend());
      ASSIGN_OR_RETURN(const Expression negated, Operand());
      --nesting_;
      return Checked(Kind::kSubtract, {Expression::Constant(0), negated});
    }
    if (Take('(')) {
      ASSIGN_OR_RETURN(Expression inner, Conditional());
      if (!Take(')')) return Expected("an operator or ')'");
      return inner;
    }
    if (absl::ascii_isdigit(Peek()) || Peek() == '.') return Number();
    if (Take('$')) {
      ASSIGN_OR_RETURN(const Expression id, Number());
      return Expression::CountOf(
          static_cast<EvselId>(std::clamp<double>(id.constant(), 0, UINT32_MAX)));
    }
    const size_t start = position_;
    ASSIGN_OR_RETURN(std::string name, Name());
    if (Take('(')) return Call({absl::AsciiStrToLower(name), start});
    return absl::EqualsIgnoreCase(name, kSecondsName) ? Expression::Seconds()
                                                      : Expression::Named(std::move(name));
  }

  absl::StatusOr<Expression> Number() {
    char* end = nullptr;
    const double value = std::strtod(text_.c_str() + position_, &end);
    if (end == text_.c_str() + position_ || !std::isfinite(value)) return Expected("a number");
    position_ = end - text_.c_str();
    return Expression::Constant(value);
  }

  absl::StatusOr<std::string> Name() {
    const char first = Peek();
    const size_t start = position_;
    if (first == '"' || first == '\'') {
      const size_t end = text_.find(first, start + 1);
      if (end == std::string::npos) return ErrorAt(start, "the quote is not closed; add one");
      position_ = end + 1;
      return text_.substr(start + 1, end - start - 1);
    }
    std::string name = Take('#') ? "#" : "";
    bool is_in_terms = false;
    for (char letter = At(position_); letter != '\0'; letter = At(++position_)) {
      if (letter == '\\' && position_ + 1 < text_.size()) {
        name += text_[++position_];
      } else if (letter == '@') {
        is_in_terms = !is_in_terms;
        name += '/';
      } else if (is_in_terms || IsLetterOfName(letter) ||
                 (letter == '-' && absl::ascii_isalnum(At(position_ + 1)))) {
        name += letter;
      } else {
        break;
      }
    }
    if (is_in_terms)
      return ErrorAt(start, "an @ is missing; write a PMU's event like cpu@event=0x3c@");
    if (name.empty()) return Expected("a number, an event or '('");
    return name;
  }

  absl::StatusOr<Expression> Call(const Word& function) {
    if (function.text == "has_event" || function.text == "source_count" ||
        function.text == "strcmp_cpuid_str") {
      ASSIGN_OR_RETURN(const std::string argument, Name());
      if (!Take(')')) return Expected("')'");
      return Expression::Named(absl::StrCat("#", function.text, ":", argument));
    }
    if (function.text != "min" && function.text != "max" && function.text != "d_ratio")
      return ErrorAt(function.position,
                     absl::StrCat("there is no function '", function.text, "'; use min or max"));
    ASSIGN_OR_RETURN(const Expression first, Conditional());
    if (!Take(',')) return Expected("a comma");
    ASSIGN_OR_RETURN(const Expression second, Conditional());
    if (!Take(')')) return Expected("')'");
    // perf's d_ratio gives 0 for a divisor of 0. Here such a metric is empty, as with any division.
    return Checked(function.text == "min"   ? Kind::kMin
                   : function.text == "max" ? Kind::kMax
                                            : Kind::kDivide,
                   {first, second});
  }

  const std::string text_;
  size_t position_ = 0;
  size_t nesting_ = 0;
};

std::string TextWithin(int precedence, const Expression& expression,
                       const std::function<std::string(EvselId)>& name_of) {
  const auto operand = [&](size_t index, int within) {
    return TextWithin(within, expression.operands()[index], name_of);
  };
  const auto bracketed = [&](int own, const std::string& text) {
    return own < precedence ? "(" + text + ")" : text;
  };
  switch (expression.kind()) {
    case Kind::kConstant: {
      std::array<char, 32> digits{};
      return {digits.data(),
              std::to_chars(digits.begin(), digits.end(), expression.constant()).ptr};
    }
    case Kind::kCount:
      return name_of(expression.event());
    case Kind::kSeconds:
      return kSecondsName;
    case Kind::kName:
      return absl::StrCat("\"", expression.name(), "\"");
    case Kind::kMin:
    case Kind::kMax:
      return absl::StrCat(expression.kind() == Kind::kMin ? "min(" : "max(",
                          operand(0, kPrecedenceOfIf), ", ", operand(1, kPrecedenceOfIf), ")");
    case Kind::kIf:
      return bracketed(kPrecedenceOfIf, absl::StrCat(operand(1, 1), " if ", operand(0, 1), " else ",
                                                     operand(2, kPrecedenceOfIf)));
    default: {
      const Operator& own = *std::ranges::find(kOperators, expression.kind(), &Operator::kind);
      return bracketed(own.precedence,
                       absl::StrCat(operand(0, own.precedence), " ", StringView(&own.symbol, 1),
                                    " ", operand(1, own.precedence + 1)));
    }
  }
}

}  // namespace

absl::StatusOr<Expression> ParseFormula(StringView text) {
  absl::StatusOr<Expression> parsed = FormulaParser(text).Whole();
  if (!parsed.ok()) return PointAtError(parsed.status(), text);
  return parsed;
}

std::string StoredFormula(const Expression& expression) {
  return FormulaText(expression, [](EvselId id) { return absl::StrCat("$", id); });
}

std::string FormulaText(const Expression& expression,
                        const std::function<std::string(EvselId)>& name_of) {
  return TextWithin(kPrecedenceOfIf, expression, name_of);
}

}  // namespace pmuagent

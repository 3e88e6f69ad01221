#include "agent/target/unwind/cfi_expression.h"

#include <dwarf.h>

#include <absl/container/inlined_vector.h>

#include "agent/base/byte_reader.h"
#include "pmuagent/unwind_rules.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxExpressionBytes = 64;
#ifdef PA_X86_64
constexpr uint64_t kPcRegister = 16;
#else
constexpr uint64_t kPcRegister = 32;
#endif

using Value = std::optional<LinearForm>;

LinearForm Constant(uint64_t value) { return {.offset = value}; }

bool IsConstant(const LinearForm& form) {
  return form.base == LinearForm::kNone && form.index == LinearForm::kNone && !form.indirect;
}

Value Add(LinearForm a, LinearForm b) {
  if (IsConstant(a) || a.base == LinearForm::kNone) std::swap(a, b);
  if (IsConstant(a)) std::swap(a, b);
  if (IsConstant(b)) {
    (a.indirect ? a.addend : a.offset) += b.offset;
    return a;
  }
  if (a.indirect || b.indirect || a.index != LinearForm::kNone || b.base == LinearForm::kCfa ||
      (b.base != LinearForm::kNone && b.index != LinearForm::kNone)) {
    return std::nullopt;
  }
  const bool scaled = b.base == LinearForm::kNone;
  return LinearForm{a.base, scaled ? b.index : b.base, scaled ? b.scale : 1, a.offset + b.offset};
}

Value Multiply(LinearForm a, LinearForm b) {
  if (IsConstant(a)) std::swap(a, b);
  if (!IsConstant(b) || a.indirect || a.index != LinearForm::kNone || a.base == LinearForm::kCfa) {
    return std::nullopt;
  }
  return LinearForm{
      .index = a.base, .scale = IsConstant(a) ? 0 : b.offset, .offset = a.offset * b.offset};
}

Value Combine(uint8_t operation, const LinearForm& a, const LinearForm& b) {
  if (operation == DW_OP_plus) return Add(a, b);
  if (operation == DW_OP_mul) return Multiply(a, b);
  if (!IsConstant(b)) return std::nullopt;
  if (operation == DW_OP_minus) return Add(a, Constant(-b.offset));
  if (operation == DW_OP_shl && b.offset < 64) return Multiply(a, Constant(1ULL << b.offset));
  if (!IsConstant(a)) return std::nullopt;
  const auto left = static_cast<int64_t>(a.offset);
  const auto right = static_cast<int64_t>(b.offset);
  switch (operation) {
    case DW_OP_and:
      return Constant(a.offset & b.offset);
    case DW_OP_or:
      return Constant(a.offset | b.offset);
    case DW_OP_ge:
      return Constant(left >= right ? 1 : 0);
    case DW_OP_gt:
      return Constant(left > right ? 1 : 0);
    case DW_OP_le:
      return Constant(left <= right ? 1 : 0);
    case DW_OP_lt:
      return Constant(left < right ? 1 : 0);
    default:
      return std::nullopt;
  }
}

class Reducer {
 public:
  Reducer(StringView expression, uint64_t pc) : reader_(expression), pc_(pc) {}

  ReducedExpression Run(bool starts_with_cfa) {
    if (starts_with_cfa) stack_.push_back({.base = LinearForm::kCfa});
    while (!reader_.done()) {
      const Value value = Apply(reader_.Read<uint8_t>());
      if (!value) return {std::nullopt, read_pc_};
      stack_.push_back(*value);
    }
    return {reader_.ok() ? Pop() : std::nullopt, read_pc_};
  }

 private:
  Value Pop() {
    if (stack_.empty()) return std::nullopt;
    const LinearForm top = stack_.back();
    stack_.pop_back();
    return top;
  }

  Value Register(uint64_t number) {
    const auto offset = static_cast<uint64_t>(reader_.Sleb());
    if (number == kPcRegister) {
      read_pc_ = true;
      return Constant(pc_ + offset);
    }
    if (number >= PA_GENERAL_REGISTERS) return std::nullopt;
    return LinearForm{.base = static_cast<int>(number), .offset = offset};
  }

  Value Apply(uint8_t operation) {
    if (operation >= DW_OP_lit0 && operation <= DW_OP_lit31)
      return Constant(operation - DW_OP_lit0);
    if (operation >= DW_OP_breg0 && operation <= DW_OP_breg31)
      return Register(operation - DW_OP_breg0);
    switch (operation) {
      case DW_OP_bregx:
        return Register(reader_.Uleb());
      case DW_OP_const1u:
        return Constant(reader_.Read<uint8_t>());
      case DW_OP_const1s:
        return Constant(reader_.Read<int8_t>());
      case DW_OP_const2u:
        return Constant(reader_.Read<uint16_t>());
      case DW_OP_const2s:
        return Constant(reader_.Read<int16_t>());
      case DW_OP_const4u:
        return Constant(reader_.Read<uint32_t>());
      case DW_OP_const4s:
        return Constant(reader_.Read<int32_t>());
      case DW_OP_const8u:
      case DW_OP_const8s:
        return Constant(reader_.Read<uint64_t>());
      case DW_OP_constu:
        return Constant(reader_.Uleb());
      case DW_OP_consts:
        return Constant(reader_.Sleb());
      default:
        break;
    }
    Value top = Pop();
    if (!top) return std::nullopt;
    if (operation == DW_OP_plus_uconst) return Add(*top, Constant(reader_.Uleb()));
    if (operation == DW_OP_deref) {
      return std::exchange(top->indirect, true) ? std::nullopt : top;
    }
    const Value below = Pop();
    return below ? Combine(operation, *below, *top) : std::nullopt;
  }

  ByteReader reader_;
  uint64_t pc_;
  bool read_pc_ = false;
  absl::InlinedVector<LinearForm, 4> stack_;
};

}  // namespace

ReducedExpression ReduceExpression(StringView expression, uint64_t pc, bool starts_with_cfa) {
  if (expression.size() > kMaxExpressionBytes) return {};
  return Reducer(expression, pc).Run(starts_with_cfa);
}

}  // namespace pmuagent

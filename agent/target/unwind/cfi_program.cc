#include "agent/target/unwind/cfi_program.h"

#include <dwarf.h>

#include <algorithm>
#include <array>

#include <absl/container/inlined_vector.h>

#include "agent/base/byte_reader.h"
#include "agent/target/unwind/cfi_expression.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxRememberedStates = 64;
constexpr int32_t kUndefined = -1;  // No place has these bits; it stands only in a FrameState.

struct FrameState {
  LinearForm cfa;
  StringView cfa_expression;                       // Replaces `cfa` while it is not empty.
  std::array<int32_t, PA_REGISTERS + 1> places{};  // The last takes every other register.
};

bool FitsBits(uint64_t value, int bits) { return value + (1ULL << (bits - 1)) < 1ULL << bits; }

int32_t Place(pa_place_kind kind, uint64_t operand) {
  return FitsBits(operand, 32 - PA_PLACE_KIND_BITS) ? pa_place(kind, static_cast<int32_t>(operand))
                                                    : PA_PLACE_LOST;
}

constexpr uint64_t kPltStubBytes = 16;

// Linkers give an x86-64 PLT the CFA `rsp + 8 + ((rip & 15) >= N ? 8 : 0)`.
bool IsExpressionOfPlt(StringView expression) {
  return expression.size() == 11 &&
         expression.substr(0, 6) == StringView("\x77\x08\x80\x00\x3f\x1a", 6) &&
         expression.substr(7) == "\x2a\x33\x24\x22";
}

int32_t PlaceOfExpression(StringView expression) {
  const auto [form, depends_on_pc] = ReduceExpression(expression, 0, true);
  if (!form || depends_on_pc || form->indirect || form->index != LinearForm::kNone) {
    return PA_PLACE_LOST;
  }
  if (form->base == LinearForm::kCfa) return Place(PA_PLACE_AT_CFA, form->offset);
  if (form->base == PA_REG_SP) return Place(PA_PLACE_AT_SP, form->offset);
  return form->base == PA_REG_FP ? Place(PA_PLACE_AT_FP, form->offset) : PA_PLACE_LOST;
}

class Interpreter {
 public:
  Interpreter(const Cie& cie, uint64_t start, AddressRange wanted, const RuleSink& sink)
      : cie_(cie), location_(start), wanted_(wanted), sink_(sink) {}

  void Run(StringView instructions) {
    const bool started = Execute(cie_.instructions);
    initial_ = state_;
    if (!started || !Execute(instructions)) state_ = {};
    AdvanceTo(wanted_.end);
  }

 private:
  bool Execute(StringView instructions) {
    ByteReader reader(instructions);
    while (!reader.done() && location_ < wanted_.end) {
      if (!ExecuteOne(reader) || !reader.ok()) return false;
    }
    return true;
  }

  static size_t Column(uint64_t number) { return std::min<uint64_t>(number, PA_REGISTERS); }
  uint64_t Factored(uint64_t value) const { return value * cie_.data_alignment; }
  void Restore(uint64_t number) { state_.places[Column(number)] = initial_.places[Column(number)]; }

  bool ExecuteOne(ByteReader& reader) {
    const auto opcode = reader.Read<uint8_t>();
    const uint8_t low_bits = opcode & 0x3f;
    switch (opcode & 0xc0) {
      case DW_CFA_advance_loc:
        return Advance(low_bits);
      case DW_CFA_offset:
        state_.places[Column(low_bits)] = Place(PA_PLACE_AT_CFA, Factored(reader.Uleb()));
        return true;
      case DW_CFA_restore:
        Restore(low_bits);
        return true;
      default:
        break;
    }
    switch (opcode) {
      case DW_CFA_nop:
      case DW_CFA_AARCH64_negate_ra_state:
        return true;  // Every return address is masked anyway.
      case DW_CFA_GNU_args_size:
        reader.Uleb();
        return true;
      case DW_CFA_advance_loc1:
        return Advance(reader.Read<uint8_t>());
      case DW_CFA_advance_loc2:
        return Advance(reader.Read<uint16_t>());
      case DW_CFA_advance_loc4:
        return Advance(reader.Read<uint32_t>());
      case DW_CFA_restore_extended:
        Restore(reader.Uleb());
        return true;
      case DW_CFA_remember_state:
        remembered_.push_back(state_);
        return remembered_.size() <= kMaxRememberedStates;
      case DW_CFA_restore_state:
        if (remembered_.empty()) return false;
        state_ = remembered_.back();
        remembered_.pop_back();
        return true;
      default:
        return DefineCfa(opcode, reader) || DefineRegister(opcode, reader);
    }
  }

  bool DefineCfa(uint8_t opcode, ByteReader& reader) {
    if (opcode == DW_CFA_def_cfa_expression) {
      state_.cfa_expression = reader.Bytes(reader.Uleb());
      return true;
    }
    const bool unsigned_offset = opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_offset;
    const bool signed_offset = opcode == DW_CFA_def_cfa_sf || opcode == DW_CFA_def_cfa_offset_sf;
    const bool sets_base = opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_sf ||
                           opcode == DW_CFA_def_cfa_register;
    if (sets_base) {
      state_.cfa.base = static_cast<int>(Column(reader.Uleb()));
      state_.cfa_expression = {};
    }
    if (unsigned_offset) state_.cfa.offset = reader.Uleb();
    if (signed_offset) state_.cfa.offset = Factored(reader.Sleb());
    return sets_base || unsigned_offset || signed_offset;
  }

  bool DefineRegister(uint8_t opcode, ByteReader& reader) {
    int32_t& place = state_.places[Column(reader.Uleb())];
    switch (opcode) {
      case DW_CFA_undefined:
        place = kUndefined;
        return true;
      case DW_CFA_same_value:
        place = PA_PLACE_UNCHANGED;
        return true;
      case DW_CFA_offset_extended:
        place = Place(PA_PLACE_AT_CFA, Factored(reader.Uleb()));
        return true;
      case DW_CFA_offset_extended_sf:
        place = Place(PA_PLACE_AT_CFA, Factored(reader.Sleb()));
        return true;
      case DW_CFA_GNU_negative_offset_extended:
        place = Place(PA_PLACE_AT_CFA, -Factored(reader.Uleb()));
        return true;
      case DW_CFA_expression:
        place = PlaceOfExpression(reader.Bytes(reader.Uleb()));
        return true;
      case DW_CFA_register: {
        const uint64_t holder = reader.Uleb();
        place = holder < PA_GENERAL_REGISTERS ? Place(PA_PLACE_REGISTER, holder) : PA_PLACE_LOST;
        return true;
      }
      case DW_CFA_val_offset:
      case DW_CFA_val_offset_sf:
        reader.Uleb();
        place = PA_PLACE_LOST;
        return true;
      case DW_CFA_val_expression:
        reader.Bytes(reader.Uleb());
        place = PA_PLACE_LOST;
        return true;
      default:
        return false;
    }
  }

  bool Advance(uint64_t delta) {
    const uint64_t target = location_ + delta * cie_.code_alignment;
    if (target < location_) return false;
    AdvanceTo(target);
    return true;
  }

  void AdvanceTo(uint64_t target) {
    const uint64_t end = std::min(target, wanted_.end);
    const uint64_t start = std::max(std::exchange(location_, target), wanted_.start);
    if (start < end && state_.cfa_expression.empty())
      return sink_({start, end}, ToRule(&state_.cfa));
    if (IsExpressionOfPlt(state_.cfa_expression)) return EmitPlt(start, end);
    for (uint64_t pc = start; pc < end;) {
      const ReducedExpression cfa = ReduceExpression(state_.cfa_expression, pc, false);
      const uint64_t until = cfa.depends_on_pc ? pc + 1 : end;
      sink_({pc, until}, ToRule(cfa.form ? &*cfa.form : nullptr));
      pc = until;
    }
  }

  // A large library has thousands of stubs, so the expression is worked out for only one.
  void EmitPlt(uint64_t start, uint64_t end) {
    std::array<pa_rule, kPltStubBytes> rules{};
    for (uint64_t pc = 0; pc < rules.size(); ++pc) {
      const ReducedExpression cfa = ReduceExpression(state_.cfa_expression, pc, false);
      rules[pc] = ToRule(cfa.form ? &*cfa.form : nullptr);
    }
    for (uint64_t pc = start; pc < end;) {
      const uint64_t first = pc;
      const pa_rule& rule = rules[first % kPltStubBytes];
      while (++pc < end && std::memcmp(&rules[pc % kPltStubBytes], &rule, sizeof(rule)) == 0)
        continue;
      sink_({first, pc}, rule);
    }
  }

  pa_rule ToRule(const LinearForm* cfa) const {
    if (cie_.is_signal_frame) return {.kind = PA_RULE_SIGNAL};
    int32_t return_address = state_.places[Column(cie_.return_register)];
    if (return_address == kUndefined) return {.kind = PA_RULE_FIRST_FRAME};
    if (return_address == PA_PLACE_UNCHANGED && cie_.return_register < PA_GENERAL_REGISTERS) {
      return_address = Place(PA_PLACE_REGISTER, cie_.return_register);
    }
    // Where the caller's stack pointer is not the CFA, as in longjmp, the frame is being left.
    const bool moves_stack = pa_place_kind_of(state_.places[PA_REG_SP]) == PA_PLACE_REGISTER;
    if (cfa == nullptr || cfa->base < 0 || cfa->base >= PA_GENERAL_REGISTERS ||
        cfa->scale > UINT8_MAX || !FitsBits(cfa->offset, 32) || !FitsBits(cfa->addend, 32) ||
        moves_stack || return_address == PA_PLACE_UNCHANGED || return_address == PA_PLACE_LOST) {
      return {.kind = PA_RULE_UNSUPPORTED};
    }
    const auto saved = [&](int index) -> int32_t {
      const int32_t place = state_.places[pa_tracked_register(index)];
      return place == kUndefined ? PA_PLACE_LOST : place;
    };
    static_assert(PA_TRACKED_REGISTERS == 6);
    return {.kind = static_cast<uint8_t>(cfa->indirect ? PA_RULE_INDIRECT : PA_RULE_DIRECT),
            .cfa_base = static_cast<uint8_t>(cfa->base),
            .cfa_index = static_cast<uint8_t>(std::max(cfa->index, 0)),
            .cfa_scale = static_cast<uint8_t>(cfa->scale),
            .cfa_offset = static_cast<int32_t>(cfa->offset),
            .cfa_addend = static_cast<int32_t>(cfa->addend),
            .return_address = return_address,
            .saved = {saved(0), saved(1), saved(2), saved(3), saved(4), saved(5)}};
  }

  const Cie& cie_;
  uint64_t location_;
  const AddressRange wanted_;
  const RuleSink& sink_;
  FrameState state_;
  FrameState initial_;
  absl::InlinedVector<FrameState, 2> remembered_;
};

}  // namespace

void RunCfiProgram(const Cie& cie, StringView instructions, uint64_t function_start,
                   AddressRange wanted, const RuleSink& sink) {
  Interpreter(cie, function_start, wanted, sink).Run(instructions);
}

}  // namespace pmuagent

#include "agent/tracing/trampoline.h"

#include <array>
#include <utility>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

constexpr size_t kNearJumpBytes = 5;
constexpr StringView kFarJump("\xff\x25\0\0\0\0", 6);  // The address follows.

struct JumpBack {
  size_t end;          // In the trampoline.
  size_t moved_bytes;  // Of the function.
};

std::string BytesOf(auto value) { return {reinterpret_cast<const char*>(&value), sizeof(value)}; }

// It comes right after the moved bytes, of which a short jump may have grown. One that comes later
// belongs to other code, and what we see are then the bytes that the library has saved.
std::optional<JumpBack> FindJumpBack(PlacedCode trampoline, uint64_t function) {
  constexpr uint64_t kMostMovedBytes = 28;
  constexpr uint64_t kMostGrowth = 4;
  for (size_t at = 1; at < trampoline.bytes.size(); ++at) {
    const bool is_far = absl::StartsWith(trampoline.bytes.substr(at), kFarJump);
    if (!is_far && trampoline.bytes[at] != '\xe9') continue;
    ByteReader operand(trampoline.bytes, at + (is_far ? kFarJump.size() : 1));
    const uint64_t target =
        is_far ? operand.Read<uint64_t>()
               : trampoline.address + at + kNearJumpBytes + operand.Read<int32_t>();
    const uint64_t moved = target - function;
    if (operand.ok() && moved >= 1 && moved <= kMostMovedBytes && at - moved <= kMostGrowth)
      return JumpBack{operand.position(), moved};
  }
  return std::nullopt;
}

// After the breakpoint, a decoder takes the rest of the first instruction for instructions.
bool MisleadsDecoder(StringView code, size_t moved_bytes) {
  const X86Instruction first = DecodeX86(code);
  if (first.length == 1) return false;
  const X86Instruction rest = DecodeX86(code.substr(1));
  return moved_bytes < first.length || rest.length + 1 != first.length || rest.has_target ||
         first.has_target || rest.relative_operand != first.relative_operand;
}

// The instruction at the start of `from`, as it has to be written at `address`.
std::optional<std::string> Relocate(PlacedCode from, uint64_t address) {
  const X86Instruction decoded = DecodeX86(from.bytes);
  if (decoded.flow == X86Instruction::kStop && !decoded.is_indirect_jump) return std::nullopt;
  std::string bytes(from.bytes.substr(0, decoded.length));
  if (!decoded.has_target && !decoded.relative_operand) return bytes;
  const int32_t distance = decoded.relative_operand.value_or(decoded.target);
  // A jump with a one-byte distance has to become its long form, which `loop` lacks.
  if (const auto opcode = static_cast<uint8_t>(bytes[0]); decoded.length == 2) {
    if (opcode != 0xeb && opcode >> 4 != 7) return std::nullopt;
    bytes = opcode == 0xeb ? "\xe9" : std::string{'\x0f', static_cast<char>(opcode + 0x10)};
    bytes += BytesOf(distance);
  }
  const size_t operand = bytes.find(BytesOf(distance), 1);
  const auto moved =
      static_cast<int64_t>(from.address + decoded.length + distance - (address + bytes.size()));
  if (operand == std::string::npos || !std::in_range<int32_t>(moved)) return std::nullopt;
  return bytes.replace(operand, sizeof(distance), BytesOf(static_cast<int32_t>(moved)));
}

std::optional<std::string> MakeTrampoline(uint64_t address, PlacedCode function,
                                          size_t least_moved_bytes) {
  std::string code;
  size_t done = 0;
  while (done < least_moved_bytes) {
    const PlacedCode next{function.address + done, function.bytes.substr(done)};
    const std::optional<std::string> moved = Relocate(next, address + code.size());
    if (!moved) return std::nullopt;
    code += *moved;
    done += DecodeX86(next.bytes).length;
  }
  const uint64_t rest = function.address + done;
  const auto distance = static_cast<int64_t>(rest - (address + code.size() + kNearJumpBytes));
  return std::in_range<int32_t>(distance) ? code + "\xe9" + BytesOf(static_cast<int32_t>(distance))
                                          : code + std::string(kFarJump) + BytesOf(rest);
}

}  // namespace

bool JumpsBackX86(PlacedCode trampoline, PlacedCode function) {
  return FindJumpBack(trampoline, function.address).has_value();
}

// The jump is a `b`, or the `ldr` of an address and a `br`.
bool JumpsBackArm64(PlacedCode trampoline, PlacedCode function) {
  size_t moved = 4;
  while (moved < 16 &&
         absl::ClippedSubstr(trampoline.bytes, moved, 4) == function.bytes.substr(moved, 4))
    moved += 4;
  const auto [first, second] = ByteReader(trampoline.bytes, moved).Read<std::array<uint32_t, 2>>();
  const size_t literal = moved + size_t{first >> 5 & 0x7ffff} * 4;
  return first == (0x14000000 | ((function.address - trampoline.address) >> 2 & 0x3ffffff)) ||
         (first >> 24 == 0x58 && (second & 0xfffffc1f) == 0xd61f0000 &&
          ByteReader(trampoline.bytes, literal).Read<uint64_t>() == function.address + moved);
}

// The library may overwrite as many bytes of the function as it believes it has moved, so no fewer
// are moved now. The new code may be longer, if the library has left filler after its own.
std::string MendTrampolineX86(PlacedCode trampoline, PlacedCode function) {
  std::string first_byte(function.bytes.substr(0, 1));
  const std::optional<JumpBack> jump = FindJumpBack(trampoline, function.address);
  if (!jump || !MisleadsDecoder(function.bytes, jump->moved_bytes)) return first_byte;
  const auto code = MakeTrampoline(trampoline.address, function, jump->moved_bytes);
  const size_t room =
      std::min(trampoline.bytes.find_first_not_of(StringView("\0\x90\xcc", 3), jump->end),
               trampoline.bytes.size());
  return code && code->size() <= room ? *code : first_byte;
}

// All instructions have one length. Of the relative ones, only these two reach a trampoline.
std::string MendTrampolineArm64(PlacedCode trampoline, PlacedCode function) {
  const auto word = ByteReader(function.bytes).Read<uint32_t>();
  if (!JumpsBackArm64(trampoline, function)) return BytesOf(word);
  const auto signed_field = [](uint32_t value, int bits) {
    return static_cast<int64_t>(uint64_t{value} << (64 - bits)) >> (64 - bits);
  };
  const auto moved_by = [&](int unit_bits) {
    return static_cast<int64_t>((function.address >> unit_bits) -
                                (trampoline.address >> unit_bits));
  };
  if ((word & 0x7c000000) == 0x14000000) {  // b and bl
    const int64_t words = signed_field(word, 26) + moved_by(2);
    if (const uint32_t field = words & 0x3ffffff; signed_field(field, 26) == words)
      return BytesOf((word & 0xfc000000) | field);
  } else if ((word & 0x9f000000) == 0x90000000) {  // adrp
    const int64_t pages =
        signed_field((word >> 3 & 0x1ffffc) | (word >> 29 & 3), 21) + moved_by(12);
    if (const uint32_t field = pages & 0x1fffff; signed_field(field, 21) == pages)
      return BytesOf((word & 0x9f00001f) | (field & 3) << 29 | field >> 2 << 5);
  }
  return BytesOf(word);
}

}  // namespace pmuagent

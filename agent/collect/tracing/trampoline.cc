#include "agent/collect/tracing/trampoline.h"

#include <array>
#include <map>
#include <utility>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

constexpr size_t kNearJumpBytes = 5;
constexpr StringView kFarJump("\xff\x25\0\0\0\0", 6);  // The address follows.
constexpr uint32_t kArm64Jump = 0x14000000;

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

// The new address of each moved instruction, by its old one.
using Moves = std::map<uint64_t, uint64_t>;

// The instruction at the start of `from`, as it has to be written at `address`.
std::optional<std::string> Relocate(PlacedCode from, uint64_t address, const Moves& moves) {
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
  uint64_t target = from.address + decoded.length + distance;
  if (decoded.has_target && decoded.flow != X86Instruction::kCall && moves.contains(target))
    target = moves.at(target);
  const auto moved = static_cast<int64_t>(target - (address + bytes.size()));
  if (operand == std::string::npos || !std::in_range<int32_t>(moved)) return std::nullopt;
  return bytes.replace(operand, sizeof(distance), BytesOf(static_cast<int32_t>(moved)));
}

// It fills `moves`, which a jump forward among the moved instructions needs beforehand.
std::optional<std::string> MakeTrampoline(uint64_t address, PlacedCode function,
                                          size_t least_moved_bytes, Moves& moves) {
  std::string code;
  size_t done = 0;
  while (done < least_moved_bytes) {
    const PlacedCode next{function.address + done, function.bytes.substr(done)};
    moves[next.address] = address + code.size();
    const std::optional<std::string> moved = Relocate(next, address + code.size(), moves);
    if (!moved) return std::nullopt;
    code += *moved;
    done += DecodeX86(next.bytes).length;
  }
  const uint64_t rest = function.address + done;
  const auto distance = static_cast<int64_t>(rest - (address + code.size() + kNearJumpBytes));
  return std::in_range<int32_t>(distance) ? code + "\xe9" + BytesOf(static_cast<int32_t>(distance))
                                          : code + std::string(kFarJump) + BytesOf(rest);
}

// The jump back is a `b`, or the `ldr` of an address and a `br`.
std::optional<size_t> EndOfArm64Trampoline(PlacedCode trampoline, PlacedCode function) {
  size_t moved = 4;
  while (moved < 16 &&
         absl::ClippedSubstr(trampoline.bytes, moved, 4) == function.bytes.substr(moved, 4))
    moved += 4;
  const auto [first, second] = ByteReader(trampoline.bytes, moved).Read<std::array<uint32_t, 2>>();
  if (first == (kArm64Jump | ((function.address - trampoline.address) >> 2 & 0x3ffffff)))
    return moved + 4;
  const size_t literal = moved + size_t{first >> 5 & 0x7ffff} * 4;
  if (first >> 24 == 0x58 && (second & 0xfffffc1f) == 0xd61f0000 &&
      ByteReader(trampoline.bytes, literal).Read<uint64_t>() == function.address + moved)
    return literal + 8;
  return std::nullopt;
}

// Where an arm64 instruction has a distance in words. The Arm Architecture Reference Manual, C4.1.
struct DistanceField {
  uint32_t mask;
  uint32_t opcode;
  int lowest_bit;
  int bits;

  int64_t Get(uint32_t word) const {
    return static_cast<int32_t>(word << (32 - lowest_bit - bits)) >> (32 - bits);
  }
  std::optional<uint32_t> With(uint32_t word, int64_t distance) const {
    const uint32_t field = ((1U << bits) - 1) << lowest_bit;
    word = (word & ~field) | (static_cast<uint32_t>(distance) << lowest_bit & field);
    return Get(word) == distance ? std::optional(word) : std::nullopt;
  }
};

constexpr std::array<DistanceField, 4> kArm64Branches = {{
    {0x7c000000, kArm64Jump, 0, 26},  // b, bl
    {0xff000000, 0x54000000, 5, 19},  // b.cond
    {0x7e000000, 0x34000000, 5, 19},  // cbz, cbnz
    {0x7e000000, 0x36000000, 5, 14},  // tbz, tbnz
}};

// A conditional branch reaches 1 MiB at most, so it may have to go by way of a `b` in the filler.
std::string RelocateArm64Branch(PlacedCode trampoline, size_t end, PlacedCode function,
                                const DistanceField& field) {
  const auto word = ByteReader(function.bytes).Read<uint32_t>();
  const int64_t distance =
      field.Get(word) + static_cast<int64_t>(function.address - trampoline.address) / 4;
  if (const auto direct = field.With(word, distance)) return BytesOf(*direct);
  const auto end_words = static_cast<int64_t>(end / 4);
  const auto onward = kArm64Branches[0].With(kArm64Jump, distance - end_words);
  const auto to_filler = field.With(word, end_words);
  if (!onward || !to_filler || absl::ClippedSubstr(trampoline.bytes, end, 4) != BytesOf(0U))
    return BytesOf(word);
  return BytesOf(*to_filler) + std::string(trampoline.bytes.substr(4, end - 4)) + BytesOf(*onward);
}

// The two lowest bits of adrp's distance in pages lie apart from the others.
uint32_t RelocateAdrp(uint32_t word, uint64_t from, uint64_t to) {
  constexpr DistanceField kHighBits{0, 0, 5, 19};
  const int64_t pages =
      kHighBits.Get(word) * 4 + (word >> 29 & 3) + static_cast<int64_t>((from >> 12) - (to >> 12));
  return kHighBits.With((word & ~(3U << 29)) | (pages & 3) << 29, pages >> 2).value_or(word);
}

}  // namespace

bool JumpsBackX86(PlacedCode trampoline, PlacedCode function) {
  return FindJumpBack(trampoline, function.address).has_value();
}

bool JumpsBackArm64(PlacedCode trampoline, PlacedCode function) {
  return EndOfArm64Trampoline(trampoline, function).has_value();
}

// The library may overwrite as many bytes of the function as it believes it has moved, so no fewer
// are moved now. The new code may be longer, if the library has left filler after its own.
std::string MendTrampolineX86(PlacedCode trampoline, PlacedCode function) {
  std::string first_byte(function.bytes.substr(0, 1));
  const std::optional<JumpBack> jump = FindJumpBack(trampoline, function.address);
  if (!jump || !MisleadsDecoder(function.bytes, jump->moved_bytes)) return first_byte;
  Moves moves;
  MakeTrampoline(trampoline.address, function, jump->moved_bytes, moves);
  const auto code = MakeTrampoline(trampoline.address, function, jump->moved_bytes, moves);
  const size_t room =
      std::min(trampoline.bytes.find_first_not_of(StringView("\0\x90\xcc", 3), jump->end),
               trampoline.bytes.size());
  return code && code->size() <= room ? *code : first_byte;
}

// All instructions have one length, so only a relative one can have gone wrong.
std::string MendTrampolineArm64(PlacedCode trampoline, PlacedCode function) {
  const auto word = ByteReader(function.bytes).Read<uint32_t>();
  const std::optional<size_t> end = EndOfArm64Trampoline(trampoline, function);
  if (!end) return BytesOf(word);
  for (const DistanceField& field : kArm64Branches) {
    if ((word & field.mask) == field.opcode)
      return RelocateArm64Branch(trampoline, *end, function, field);
  }
  const bool is_adrp = (word & 0x9f000000) == 0x90000000;
  return BytesOf(is_adrp ? RelocateAdrp(word, function.address, trampoline.address) : word);
}

}  // namespace pmuagent

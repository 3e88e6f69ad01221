#include "agent/target/unwind/x86_instruction.h"

#include <array>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

// What follows each opcode, sixteen to a row. m: a ModRM byte. b, z: an immediate of one byte, or
// of the operand's size. B, Z: both. w: two bytes. d: four. q: eight. v: up to eight. f: ModRM, and
// an immediate if it is TEST. p: the opcode is a prefix. x: invalid, or of no use to us.
constexpr StringView kOneByte =
    "mmmmbzxxmmmmbzxx"
    "mmmmbzxxmmmmbzxx"
    "mmmmbzpxmmmmbzpx"
    "mmmmbzpxmmmmbzpx"
    "pppppppppppppppp"
    "................"
    "xxxmppppzZbB...."
    "bbbbbbbbbbbbbbbb"
    "BZxBmmmmmmmmmmmm"
    "..........x....."
    "qqqq....bz......"
    "bbbbbbbbvvvvvvvv"
    "BBw.xxBZx.xxxbxx"
    "mmmmxxx.mmmmmmmm"
    "bbbbbbbbddxb...."
    "pxppx.ff......mm";
constexpr StringView kTwoBytes =
    "mmmmx.....xxxm.x"
    "mmmmmmmmmmmmmmmm"
    "mmmmxxxxmmmmmmmm"
    "......x.xxxxxxxx"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "BBBBmmm.mmxxmmmm"
    "dddddddddddddddd"
    "mmmmmmmmmmmmmmmm"
    "...mBmxx...mBmmm"
    "mmmmmmmmmxBmmmmm"
    "mmBmBBBm........"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmx";
static_assert(kOneByte.size() == 256 && kTwoBytes.size() == 256);

constexpr std::array<int8_t, 16> kDwarfNumbers = {0, 2, 1,  3,  7,  6,  4,  5,
                                                  8, 9, 10, 11, 12, 13, 14, 15};
constexpr int kRsp = 4;

struct Fields {
  int map = 0;  // 0 for one-byte opcodes, 1 after 0F, and so on.
  uint8_t opcode = 0;
  uint8_t rex = 0;
  bool short_operand = false;
  int reg = -1;
  int direct_rm = -1;  // If the operand is a register.
  int64_t immediate = 0;
  std::optional<uint8_t> vex_opcode;
  std::optional<int32_t> relative_operand;

  bool wide() const { return (rex & 8) != 0; }
};

char ReadOpcode(ByteReader& reader, Fields& fields) {
  uint8_t& opcode = fields.opcode;
  for (opcode = reader.Read<uint8_t>(); kOneByte[opcode] == 'p'; opcode = reader.Read<uint8_t>()) {
    fields.short_operand |= opcode == 0x66;
    fields.rex = opcode >> 4 == 4 ? opcode : 0;
  }
  if (opcode == 0x0f) {
    const ByteReader before = reader;
    const auto escape = reader.Read<uint8_t>();
    fields.map = escape == 0x38 ? 2 : escape == 0x3a ? 3 : 1;
    if (fields.map == 1) reader = before;
  } else if (opcode == 0xc4 || opcode == 0xc5 || opcode == 0x62) {  // VEX and EVEX
    const auto first = reader.Read<uint8_t>();
    fields.map = opcode == 0xc5 ? 1 : (first & 7) == 0 ? 2 : first & 7;
    reader.Bytes(opcode == 0x62 ? 2 : opcode == 0xc4 ? 1 : 0);
    fields.vex_opcode = opcode = reader.Read<uint8_t>();
    if (fields.map == 1 && opcode == 0x77) return '.';
    return fields.map == 3 || (fields.map == 1 && kTwoBytes[opcode] == 'B') ? 'B' : 'm';
  } else {
    return kOneByte[opcode];
  }
  opcode = reader.Read<uint8_t>();
  return fields.map == 1 ? kTwoBytes[opcode] : fields.map == 2 ? 'm' : 'B';
}

void ReadModRm(ByteReader& reader, Fields& fields) {
  const auto byte = reader.Read<uint8_t>();
  const int mode = byte >> 6;
  int base = byte & 7;
  fields.reg = (byte >> 3 & 7) | (fields.rex & 4) << 1;
  if (mode == 3) {
    fields.direct_rm = base | (fields.rex & 1) << 3;
    return;
  }
  if (mode == 0 && base == 5) {
    fields.relative_operand = reader.Read<int32_t>();
    return;
  }
  if (base == 4) base = reader.Read<uint8_t>() & 7;
  reader.Bytes(mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
}

void ReadOperands(char form, ByteReader& reader, Fields& fields) {
  if (form == 'm' || form == 'B' || form == 'Z' || form == 'f') ReadModRm(reader, fields);
  if (form == 'f' && (fields.reg & 7) < 2) form = fields.opcode == 0xf6 ? 'b' : 'z';
  if (form == 'v') form = fields.wide() ? 'q' : 'z';
  if (form == 'z' || form == 'Z') form = fields.short_operand && !fields.wide() ? 'w' : 'd';
  if (form == 'b' || form == 'B')
    fields.immediate = static_cast<int64_t>(reader.Read<uint8_t>() ^ 0x80) - 0x80;
  if (form == 'w') fields.immediate = reader.Read<int16_t>();
  if (form == 'd') fields.immediate = reader.Read<int32_t>();
  if (form == 'q') reader.Bytes(8);
}

void DescribeFlow(const Fields& fields, X86Instruction& result) {
  const uint8_t opcode = fields.opcode;
  if (fields.map == 1 ? opcode >> 4 == 8 : opcode >> 4 == 7 || (opcode & 0xfc) == 0xe0) {
    result.flow = X86Instruction::kBranch;
  } else if (fields.map == 0 && (opcode == 0xe8 || opcode == 0xe9 || opcode == 0xeb)) {
    result.flow = opcode == 0xe8 ? X86Instruction::kCall : X86Instruction::kJump;
  }
  result.has_target = result.flow != X86Instruction::kNext;
  result.target = static_cast<int32_t>(fields.immediate);
  result.is_padding = fields.map == 1 ? opcode == 0x1f : opcode == 0x90;
  if (fields.map != 0) return;
  if (opcode == 0xc3) result.flow = X86Instruction::kReturn;
  if (opcode == 0xff && (fields.reg & 7) == 2) result.flow = X86Instruction::kCall;
  result.is_indirect_jump = opcode == 0xff && (fields.reg & 7) == 4;
  if (opcode == 0xc2 || result.is_indirect_jump) result.flow = X86Instruction::kStop;
}

void DescribeStack(const Fields& fields, X86Instruction& result) {
  const uint8_t opcode = fields.opcode;
  const int operation = fields.reg & 7;
  if (opcode >> 4 == 5) {
    const int number = (opcode & 7) | (fields.rex & 1) << 3;
    result.growth = opcode < 0x58 ? 8 : -8;
    result.stacked = kDwarfNumbers[number];
    result.loses_stack = opcode >= 0x58 && number == kRsp;
  } else if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c ||
             (opcode == 0xff && operation == 6)) {
    result.growth = 8;
  } else if (opcode == 0x8f || opcode == 0x9d) {
    result.growth = -8;
  } else if ((opcode == 0x81 || opcode == 0x83) && fields.direct_rm == kRsp) {
    if (operation == 0 || operation == 5)
      result.growth = static_cast<int32_t>(operation == 5 ? fields.immediate : -fields.immediate);
    result.loses_stack = result.growth == 0 && operation != 7;
  } else {
    const bool is_arithmetic = opcode < 0x38 && (opcode & 5) == 1;
    const bool writes_rm = opcode == 0x89 || opcode == 0x87 || (is_arithmetic && (opcode & 2) == 0);
    const bool writes_reg =
        opcode == 0x8b || opcode == 0x8d || opcode == 0x87 || (is_arithmetic && (opcode & 2) != 0);
    result.loses_stack = opcode == 0xc9 || (writes_rm && fields.direct_rm == kRsp) ||
                         (writes_reg && fields.reg == kRsp);
  }
}

}  // namespace

X86Instruction DecodeX86(StringView code) {
  ByteReader reader(code.substr(0, 15));
  Fields fields;
  const char form = ReadOpcode(reader, fields);
  ReadOperands(form, reader, fields);
  if (!reader.ok()) return {.flow = X86Instruction::kStop};
  X86Instruction result{.length = static_cast<uint8_t>(reader.position()),
                        .vex_opcode = fields.vex_opcode,
                        .relative_operand = fields.relative_operand};
  if (fields.map <= 1) DescribeFlow(fields, result);
  if (fields.map == 0) DescribeStack(fields, result);
  if (form == 'x') result.flow = X86Instruction::kStop;
  return result;
}

}  // namespace pmuagent

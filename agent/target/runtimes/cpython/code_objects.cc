#include "agent/target/runtimes/cpython/code_objects.h"

#include "agent/base/byte_reader.h"
#include "agent/base/text.h"
#include "agent/target/runtimes/described_runtime.h"

namespace pmuagent {
namespace {

constexpr size_t kBudgetBytes = 32 << 20;

std::string ToUtf8(const pa_python_text& text) {
  return WideToUtf8({reinterpret_cast<const char*>(text.data), text.bytes}, text.character_bytes);
}

// Six bits to a byte, with the sign lowest.
uint32_t ReadLineChange(ByteReader& reader) {
  uint32_t value = 0;
  uint32_t byte = 64;
  for (int shift = 0; (byte & 64) != 0 && shift < 32; shift += 6) {
    byte = reader.Read<uint8_t>();
    value |= (byte & 63) << shift;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// Before 3.11 a table is pairs of a step in the bytecode and a step in lines. In 3.10 the line is
// that of the step's own instructions, and -128 is none. Before, it is that of those after it.
uint32_t LineInPairs(StringView table, uint32_t line, uint64_t instruction, bool is_310) {
  constexpr int8_t kNoLine = -128;
  uint64_t covered = 0;
  for (ByteReader reader(table); !reader.done();) {
    covered += reader.Read<uint8_t>();
    const auto step = reader.Read<int8_t>();
    if (!is_310 && 2 * instruction < covered) return line;
    if (!is_310 || step != kNoLine) line += step;
    if (is_310 && 2 * instruction < covered) return step != kNoLine ? line : 0;
  }
  return is_310 ? 0 : line;
}

}  // namespace

// Only an entry's first byte has its top bit set. It holds a form and a number of instructions.
uint32_t PythonLineOf(StringView line_table, uint32_t first_line, uint64_t instruction) {
  uint32_t line = first_line;
  uint64_t covered = 0;
  for (ByteReader reader(line_table); !reader.done();) {
    const auto byte = reader.Read<uint8_t>();
    if (byte < 128) continue;
    const uint32_t form = byte >> 3 & 15;
    if (form == 11 || form == 12) line += form - 10;
    if (form == 13 || form == 14) line += ReadLineChange(reader);
    covered += (byte & 7) + 1;
    if (instruction < covered) return form == 15 || !reader.ok() ? 0 : line;
  }
  return 0;
}

bool PythonCodes::is_full() const { return bytes_ > kBudgetBytes; }

void PythonCodes::Add(const pa_python_code& code) {
  if (is_full() || codes_.contains(code.id)) return;
  std::string file = ToUtf8(code.file);
  if (file.empty()) file = kNamelessFile;
  const Code& added = codes_[code.id] = {{ToUtf8(code.name), file, 0, code.first_line, true},
                                         {code.line_table, code.line_table + code.line_table_bytes},
                                         code.version};
  bytes_ += sizeof(added) + added.start.function.size() + file.size() + added.line_table.size();
}

bool PythonCodes::Age() {
  aged_ = {};
  if (bytes_ < kBudgetBytes / 16) return false;
  aged_.swap(codes_);
  bytes_ = 0;
  return true;
}

CodeName PythonCodes::NameOf(uint64_t frame) const {
  const auto& codes = codes_.contains(frame & PA_PYTHON_CODE_MASK) ? codes_ : aged_;
  const auto code = codes.find(frame & PA_PYTHON_CODE_MASK);
  if (code == codes.end()) return {};
  NamedCall call = code->second.start;
  const auto& [start, table, version] = code->second;
  const uint64_t instruction = frame & PA_PYTHON_INSTRUCTION_MASK;
  call.line = version >= 311 ? PythonLineOf(table, start.start_line, instruction)
                             : LineInPairs(table, start.start_line, instruction, version == 310);
  return {call};
}

}  // namespace pmuagent

#include "agent/runtimes/cpython/code_objects.h"

#include "agent/base/byte_reader.h"
#include "agent/base/text.h"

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
  const std::string file = ToUtf8(code.file);
  const Code& added = codes_[code.id] = {
      {absl::StrCat(ToUtf8(code.name), " (", BaseName(file), ")"), file, code.first_line},
      {code.line_table, code.line_table + code.line_table_bytes}};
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
  call.line = PythonLineOf(code->second.line_table, call.line, frame & PA_PYTHON_INSTRUCTION_MASK);
  return {call};
}

}  // namespace pmuagent

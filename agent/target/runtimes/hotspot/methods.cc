#include "agent/target/runtimes/hotspot/methods.h"

#include <algorithm>

namespace pmuagent {
namespace {

std::string ReadSymbol(ProcessMemory& memory, const pa_hotspot_layout& layout, uint64_t symbol) {
  constexpr uint16_t kLongestName = 1024;
  return memory.Read(symbol + layout.symbol_body,
                     std::min(memory.At<uint16_t>(symbol + layout.symbol_length), kLongestName));
}

// A byte holds a step in the bytecode above a step in lines. 0xff announces two signed numbers
// instead, and 0 ends the table.
std::vector<std::pair<uint32_t, uint32_t>> DecodeLines(StringView table, uint32_t java_version) {
  std::vector<std::pair<uint32_t, uint32_t>> lines;
  ByteReader reader(table);
  const auto read_signed = [&] {
    const uint32_t number = ReadJvmNumber(reader, java_version);
    return number >> 1 ^ -(number & 1);
  };
  uint32_t index = 0;
  uint32_t line = 0;
  while (const auto byte = reader.Read<uint8_t>()) {
    index += byte == 0xff ? read_signed() : byte >> 3;
    line += byte == 0xff ? read_signed() : byte & 7;
    if (reader.ok()) lines.emplace_back(index, line);
  }
  std::ranges::sort(lines);
  return lines;
}

}  // namespace

uint32_t ReadJvmNumber(ByteReader& reader, uint32_t java_version) {
  constexpr uint32_t kFirstLargeByte = 192;
  const uint32_t least_byte = java_version >= 20 ? 1 : 0;
  uint32_t number = 0;
  for (int shift = 0; shift <= 24; shift += 6) {
    const uint32_t byte = reader.Read<uint8_t>();
    number += (byte - least_byte) << shift;
    if (byte < kFirstLargeByte) break;
  }
  return number;
}

std::string JavaClassName(StringView internal_name) {
  constexpr StringView kLambda = "$$Lambda";
  const size_t lambda = internal_name.find(kLambda);
  std::string name(internal_name.substr(
      0, lambda != StringView::npos ? lambda + kLambda.size() : internal_name.rfind("+0x")));
  std::ranges::replace(name, '/', '.');
  return name;
}

uint32_t JavaMethod::LineAt(uint32_t bytecode_index) const {
  const auto next = std::ranges::upper_bound(lines, std::pair(bytecode_index, UINT32_MAX));
  return next != lines.begin() ? std::prev(next)->second : 0;
}

JavaMethod ReadJavaMethod(ProcessMemory& memory, const pa_hotspot_layout& layout, uint64_t method) {
  constexpr uint8_t kHasLines = 1;
  const uint64_t constant = memory.At(method + layout.method_const);
  const uint64_t pool = memory.At(constant + layout.const_pool);
  const uint64_t holder = memory.At(pool + layout.pool_holder);
  const auto from_pool = [&](uint64_t place_of_index) {
    const uint64_t index = memory.At<uint16_t>(place_of_index);
    // Java 8 may tag an entry in its lowest bit.
    const uint64_t symbol = memory.At(pool + layout.pool_bytes + index * sizeof(uint64_t)) & ~1ULL;
    return index != 0 ? ReadSymbol(memory, layout, symbol) : "";
  };
  const std::string class_name = ReadSymbol(memory, layout, memory.At(holder + layout.class_name));
  const std::string name = from_pool(constant + layout.const_name_index);
  if (class_name.empty() || name.empty()) return {};
  JavaMethod read{{absl::StrCat(JavaClassName(class_name), ".", name)}};
  const std::string file =
      from_pool(layout.pool_source_index != 0 ? pool + layout.pool_source_index
                                              : holder + layout.class_source_index);
  if (!file.empty()) read.function.file = class_name.substr(0, class_name.rfind('/') + 1) + file;
  if ((memory.At<uint8_t>(constant + layout.const_flags) & kHasLines) != 0) {
    // The table follows the bytecode. An instruction has about one entry at most, of a few bytes.
    const size_t size = memory.At<uint16_t>(constant + layout.const_code_size);
    read.lines = DecodeLines(memory.Read(constant + layout.const_bytes + size, 3 * size + 16),
                             layout.version);
  }
  read.function.start_line = read.LineAt(0);
  return read;
}

}  // namespace pmuagent

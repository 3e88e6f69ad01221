#include "agent/target/runtimes/v8/deopt_points.h"

#include <algorithm>
#include <map>

#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

constexpr uint32_t kExitBytes = 4;

// Relocations are written backwards. An exit has four in a row, whose modes follow each other: the
// offset in the script, the inlining, the reason and the exit's number. Each begins with its mode
// above two bits that are set, and with its distance from the last. The modes' numbers vary.
std::map<uint32_t, V8Position> ReadExits(std::string relocations) {
  constexpr size_t kBytesOfAnExit = 21;
  std::ranges::reverse(relocations);
  std::map<uint32_t, V8Position> exits;
  for (size_t at = 0; at + kBytesOfAnExit <= relocations.size(); ++at) {
    const auto first_mode = static_cast<uint8_t>(relocations[at]);
    const auto follows = [&](size_t offset, int count) {
      return ByteReader(relocations, at + offset).Read<uint16_t>() == first_mode + 4 * count;
    };
    const auto number = [&](size_t offset) {
      return ByteReader(relocations, at + offset).Read<int32_t>();
    };
    if (first_mode % 4 == 3 && follows(6, 1) && follows(12, 2) && follows(15, 3))
      exits[number(17)] = {0, number(2), number(8)};
  }
  return exits;
}

// A check branches to its exit.
void FindChecks(const MaglevCode& code, std::map<uint32_t, uint32_t>& exits_by_end) {
  const StringView body = StringView(code.instructions).substr(0, code.first_exit);
  for (uint32_t at = 0; at < body.size();) {
    const X86Instruction instruction = DecodeX86(body.substr(at));
    at += std::max<uint32_t>(instruction.length, 1);
    const uint32_t target = at + instruction.target;
    if (instruction.has_target && target >= code.first_exit && target < code.instructions.size())
      exits_by_end[at] = (target - code.first_exit) / kExitBytes;
  }
}

// A call has a safepoint. The header of their table says how wide the fields of an entry are.
void FindCalls(const MaglevCode& code, uint32_t version,
               std::map<uint32_t, uint32_t>& exits_by_end) {
  constexpr uint32_t kFirstVersionWithStackSlots = 1300;
  constexpr size_t kHeaderBytes = 16;
  ByteReader reader(code.safepoints, version >= kFirstVersionWithStackSlots ? 4 : 0);
  auto count = reader.Read<uint32_t>();
  const auto widths = reader.Read<uint32_t>();
  const auto field = [&](int width_bit) {
    const StringView bytes = reader.Bytes(std::min<uint32_t>(widths >> width_bit & 7, 4));
    uint32_t value = 0;
    std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
    return value;
  };
  const bool has_exits = (widths & 1) != 0;
  for (reader.Seek(kHeaderBytes); has_exits && count > 0 && !reader.done(); --count) {
    const uint32_t end = field(4);
    const uint32_t exit = field(7) - 1;
    const uint32_t place_of_exit = field(4) - 1;
    if (place_of_exit == code.first_exit + exit * kExitBytes) exits_by_end[end] = exit;
    reader.Read<uint8_t>();  // The spill slots and the registers follow.
    field(1);
  }
}

}  // namespace

std::vector<V8Position> FindDeoptPoints(const MaglevCode& code, uint32_t version) {
  const std::map<uint32_t, V8Position> exits = ReadExits(code.relocations);
  std::map<uint32_t, uint32_t> exits_by_end;
  FindChecks(code, exits_by_end);
  FindCalls(code, version, exits_by_end);
  std::vector<V8Position> points;
  for (const auto& [end, number] : exits_by_end) {
    if (const auto exit = exits.find(number); exit != exits.end())
      points.push_back({end, exit->second.script_offset, exit->second.inlining});
  }
  return points;
}

}  // namespace pmuagent

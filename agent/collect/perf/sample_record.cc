#include "agent/collect/perf/sample_record.h"

#include <algorithm>
#include <array>
#include <bit>

namespace pmuagent {
namespace {

constexpr uint64_t kWord = sizeof(uint64_t);
constexpr uint64_t kBranchCounters =
    1 << 19;  // Older kernel headers lack PERF_SAMPLE_BRANCH_COUNTERS.

// For each register by its DWARF number, its bit in perf's mask; and then that of the pc.
#ifdef PA_X86_64
constexpr uint64_t kUserAddressMask = UINT64_MAX;
int PerfRegister(int number) {
  constexpr std::array kFirstEight = {0, 3, 2, 1, 4, 5, 6, 7};
  return number == PA_GENERAL_REGISTERS ? 8 : number < 8 ? kFirstEight[number] : number + 8;
}
#else
constexpr uint64_t kUserAddressMask = (uint64_t{1} << 48) - 1;
int PerfRegister(int number) { return number; }
#endif

std::optional<uint64_t> RegisterOf(const PerfSample& sample, uint64_t mask, int number) {
  const int bit = PerfRegister(number);
  if ((mask >> bit & 1) == 0) return std::nullopt;
  return ByteReader(sample.user_registers,
                    std::popcount(mask & ((uint64_t{1} << bit) - 1)) * sizeof(uint64_t))
      .Read<uint64_t>();
}

StringView Words(ByteReader& reader, uint64_t count) {
  return reader.Bytes(std::min<uint64_t>(count, UINT32_MAX) * kWord);
}

void ReadCounts(uint64_t format, ByteReader& reader, PerfSample& sample) {
  const bool is_group = (format & PERF_FORMAT_GROUP) != 0;
  const auto first = reader.Read<uint64_t>();
  Words(reader,
        std::popcount(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)));
  for (uint64_t left = is_group ? first : 1; left > 0 && reader.ok(); --left) {
    const uint64_t value = is_group ? reader.Read<uint64_t>() : first;
    if ((format & PERF_FORMAT_ID) != 0) sample.readings.push_back({reader.Read<uint64_t>(), value});
    if ((format & PERF_FORMAT_LOST) != 0) reader.Read<uint64_t>();
  }
}

void ReadBranches(uint64_t kinds, ByteReader& reader, PerfSample& sample) {
  const uint64_t count = std::min<uint64_t>(reader.Read<uint64_t>(), UINT16_MAX);
  Words(reader, (kinds & PERF_SAMPLE_BRANCH_HW_INDEX) != 0 ? 1 : 0);
  const StringView branches = Words(reader, count * sizeof(perf_branch_entry) / kWord);
  if ((kinds & PERF_SAMPLE_BRANCH_CALL_STACK) != 0) sample.open_calls = branches;
  Words(reader, (kinds & kBranchCounters) != 0 ? count : 0);
}

}  // namespace

std::optional<PerfSample> ParseSample(StringView record, const perf_event_attr& attr) {
  ByteReader reader(record);
  const auto has = [&](uint64_t field) { return (attr.sample_type & field) != 0; };
  const auto word = [&](uint64_t field, uint64_t otherwise = 0) {
    return has(field) ? reader.Read<uint64_t>() : otherwise;
  };
  PerfSample sample{.mode = static_cast<uint8_t>(reader.Read<perf_event_header>().misc &
                                                 PERF_RECORD_MISC_CPUMODE_MASK)};
  word(PERF_SAMPLE_IDENTIFIER);
  sample.ip = word(PERF_SAMPLE_IP);
  const uint64_t task = word(PERF_SAMPLE_TID, UINT64_MAX);
  sample.pid = task;
  sample.tid = task >> 32;
  sample.time_ns = word(PERF_SAMPLE_TIME);
  sample.data_address = word(PERF_SAMPLE_ADDR);
  word(PERF_SAMPLE_ID);
  word(PERF_SAMPLE_STREAM_ID);
  sample.cpu = word(PERF_SAMPLE_CPU, kUnknownCpu);
  sample.period = word(PERF_SAMPLE_PERIOD, attr.sample_period);
  if (has(PERF_SAMPLE_READ)) ReadCounts(attr.read_format, reader, sample);
  sample.call_chain = Words(reader, word(PERF_SAMPLE_CALLCHAIN));
  if (has(PERF_SAMPLE_RAW)) reader.Bytes(reader.Read<uint32_t>());
  if (has(PERF_SAMPLE_BRANCH_STACK)) ReadBranches(attr.branch_sample_type, reader, sample);
  if (const uint64_t abi = word(PERF_SAMPLE_REGS_USER); abi != PERF_SAMPLE_REGS_ABI_NONE) {
    sample.has_64_bit_registers = abi == PERF_SAMPLE_REGS_ABI_64;
    sample.user_registers = Words(reader, std::popcount(attr.sample_regs_user));
  }
  if (const StringView room = reader.Bytes(word(PERF_SAMPLE_STACK_USER)); !room.empty())
    sample.user_stack = room.substr(0, reader.Read<uint64_t>());
  word(PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT);
  sample.is_load =
      (word(PERF_SAMPLE_DATA_SRC) & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)) == PERF_MEM_OP_LOAD;
  word(PERF_SAMPLE_TRANSACTION);
  if (word(PERF_SAMPLE_REGS_INTR) != PERF_SAMPLE_REGS_ABI_NONE)
    Words(reader, std::popcount(attr.sample_regs_intr));
  word(PERF_SAMPLE_PHYS_ADDR);
  sample.cgroup = word(PERF_SAMPLE_CGROUP);
  return reader.ok() ? std::optional(std::move(sample)) : std::nullopt;
}

uint64_t UnwindingRegisterMask() {
  uint64_t mask = 0;
  for (int number = 0; number <= PA_GENERAL_REGISTERS; ++number)
    mask |= uint64_t{1} << PerfRegister(number);
  return mask;
}

pa_registers UserRegistersOf(const PerfSample& sample, uint64_t mask) {
  pa_registers registers{.pc = RegisterOf(sample, mask, PA_GENERAL_REGISTERS).value_or(0),
                         .address_mask = kUserAddressMask,
                         .interrupted = 1};
  for (int number = 0; number < PA_GENERAL_REGISTERS; ++number) {
    const std::optional<uint64_t> value = RegisterOf(sample, mask, number);
    registers.values[number] = value.value_or(0);
    registers.known |= value ? 1U << number : 0;
  }
  return registers;
}

}  // namespace pmuagent

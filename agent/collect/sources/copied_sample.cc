#include "agent/collect/sources/copied_sample.h"

namespace pmuagent {
namespace {

struct CallChain {
  std::vector<uint64_t> kernel_frames;
  uint64_t user_pc = 0;  // Where the interrupt came, if the chain goes on into user mode.
};

CallChain ReadCallChain(const PerfSample& fields) {
  CallChain chain;
  for (ByteReader reader(fields.call_chain); !reader.done();) {
    const auto address = reader.Read<uint64_t>();
    if (address == PERF_CONTEXT_USER) {
      chain.user_pc = reader.Read<uint64_t>();
      break;
    }
    if (address < PERF_CONTEXT_MAX && chain.kernel_frames.size() < PA_MAX_KERNEL_FRAMES)
      chain.kernel_frames.push_back(address | PA_FRAME_KERNEL);
  }
  return chain;
}

void SetDataAddress(const PerfSample& fields, pa_sample& sample) {
  const uint64_t address = fields.data_address;
  if (address < PA_CACHE_LINE_BYTES) return;
  const bool is_in_stack = !fields.user_stack.empty() &&
                           address + PA_COPY_PAGE_BYTES >= sample.copy_address &&
                           address < sample.copy_address + fields.user_stack.size();
  sample.context.data = address / PA_CACHE_LINE_BYTES * PA_CACHE_LINE_BYTES |
                        (fields.is_load ? PA_DATA_IS_LOAD : 0) |
                        (is_in_stack ? PA_DATA_IS_IN_STACK : 0);
  sample.data_offsets = uint64_t{1} << address % PA_CACHE_LINE_BYTES;
}

void SetUserStack(const WeighedSample& taken, pa_sample& sample) {
  const PerfSample& fields = taken.fields;
  sample.registers = UserRegistersOf(fields, UnwindingRegisterMask());
  sample.copy_address = sample.registers.values[PA_REG_SP];
  sample.copy_bytes = fields.user_stack.size();
  sample.copy_end = taken.stack_is_partial ? UINT64_MAX : sample.copy_address + sample.copy_bytes;
  sample.readable_pages = UINT32_MAX;
  if (fields.has_64_bit_registers) return;
  sample.leaf_only = 1;
  sample.why_no_copy = PA_CUT_32_BIT;
}

}  // namespace

std::string MessageOfCopiedSample(const WeighedSample& sample) {
  const PerfSample& fields = sample.fields;
  const auto [frames, user_pc] = ReadCallChain(fields);
  const size_t head_bytes = offsetof(pa_sample, frames) + frames.size() * sizeof(uint64_t);
  std::string message;
  message.reserve(std::max(sizeof(pa_sample), head_bytes + fields.user_stack.size()));
  message.resize(head_bytes);
  message.append(fields.user_stack.data(), fields.user_stack.size());
  auto& head = *reinterpret_cast<pa_sample*>(message.data());
  head.kind = PA_MESSAGE_SAMPLE;
  head.time_ns = fields.time_ns;
  head.task = {.cgroup_id = fields.cgroup, .pid = fields.pid, .tid = fields.tid};
  head.cpu = fields.cpu;
  head.delta_count = sample.deltas.size();
  std::ranges::copy(sample.deltas, head.deltas);
  head.stack = {static_cast<uint32_t>(frames.size()),
                frames.size() == PA_MAX_KERNEL_FRAMES ? PA_CUT_KERNEL_STACK : PA_WHOLE};
  std::ranges::copy(frames, head.frames);
  if (!fields.user_registers.empty()) SetUserStack(sample, head);
  if (user_pc != 0 && head.registers.pc != 0) head.registers.pc = user_pc;
  SetDataAddress(fields, head);
  if (!sample.trigger.HasPrecisePc()) return message;
  if (fields.mode == PERF_RECORD_MISC_USER) {
    if (fields.ip != head.registers.pc) head.precise_address = fields.ip;
  } else if (frames.empty() || frames.front() != (fields.ip | PA_FRAME_KERNEL)) {
    head.precise_frame = fields.ip | PA_FRAME_KERNEL;
  }
  return message;
}

}  // namespace pmuagent

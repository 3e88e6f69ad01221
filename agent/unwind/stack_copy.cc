#include "agent/unwind/stack_copy.h"

#include "pmuagent/unwind_step.h"

struct pa_memory {
  const pmuagent::StackCopy& copy;
};

PA_INLINE bool pa_read_word(const pa_memory* memory, __u64 address, __u64* word) {
  const pmuagent::StackCopy& copy = memory->copy;
  const uint64_t offset = address - copy.address;
  const auto readable = [&](uint64_t byte) {
    return byte < copy.bytes.size() &&
           (copy.readable_pages >> (byte / PA_COPY_PAGE_BYTES) & 1) != 0;
  };
  if (!readable(offset) || !readable(offset + sizeof(*word) - 1)) return false;
  std::memcpy(word, copy.bytes.data() + offset, sizeof(*word));
  return true;
}

namespace pmuagent {

bool UnwindCopy(const pa_sample& sample, const StackCopy& copy, const RuleFinder& find_rule,
                std::vector<uint64_t>& frames) {
  const pa_memory memory{copy};
  pa_registers registers = sample.registers;
  pa_python_stack python = sample.python;
  const size_t most_frames =
      sample.leaf_only != 0 ? 1 : PA_MAX_USER_FRAMES - sample.user_frame_count;
  for (size_t count = 0; count < most_frames; ++count) {
    const std::optional<FrameRule> found = find_rule(pa_frame_address(&registers));
    if (!found) return false;
    const uint64_t frame = pa_frame_to_record(found->frame, &registers, &found->rule);
    const pa_step step = pa_unwind_step(&registers, &memory, &found->rule);
    pa_undo_return_probe(&registers, &sample.return_probes);
    const uint32_t run_end = pa_take_python_run(&python, registers.values[PA_REG_SP]);
    while (python.frames_placed < run_end) frames.push_back(python.frames[python.frames_placed++]);
    frames.push_back(frame);
    if (step != PA_STEP_CONTINUE)
      return step == PA_STEP_COMPLETE && sample.kernel_stack_cut == 0 && python.cut == 0;
  }
  return false;
}

}  // namespace pmuagent

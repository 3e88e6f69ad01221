#include "agent/unwind/stack_copy.h"

#include "pmuagent/generated_code.h"
#include "pmuagent/unwind_step.h"

struct pa_memory {
  const pmuagent::StackCopy& copy;
};

PA_INLINE bool pa_read_word(const pa_memory* memory, __u64 address, __u64* word) {
  return memory->copy.Read(address, word, sizeof(*word));
}

namespace pmuagent {

bool StackCopy::Read(uint64_t from, void* destination, size_t count) const {
  const uint64_t offset = from - address;
  const auto readable = [&](uint64_t byte) {
    return byte < bytes.size() && (readable_pages >> (byte / PA_COPY_PAGE_BYTES) & 1) != 0;
  };
  if (!readable(offset) || !readable(offset + count - 1)) return false;
  std::memcpy(destination, bytes.data() + offset, count);
  return true;
}

pa_cut_reason UnwindCopy(const pa_sample& sample, const StackCopy& copy,
                         const RuleFinder& find_rule, std::vector<uint64_t>& frames,
                         const CodeReader& read_code, const JitWalker& walk_jit) {
  const pa_memory memory{copy};
  pa_registers registers = sample.registers;
  pa_interpreted_stack interpreted = sample.interpreted;
  const auto place_interpreted_frames = [&](uint32_t end) {
    while (interpreted.frames_placed < end)
      frames.push_back(interpreted.frames[interpreted.frames_placed++]);
  };
  // The interpreter knows its callers even where the native ones are lost.
  const auto cut = [&](pa_cut_reason reason) {
    place_interpreted_frames(interpreted.frame_count);
    return reason;
  };
  const auto why_no_copy = static_cast<pa_cut_reason>(sample.why_no_copy);
  for (size_t count = sample.user_frame_count; count < PA_MAX_USER_FRAMES; ++count) {
    FrameRule found = find_rule(pa_frame_address(&registers));
    if (found.frame == 0) return cut(found.is_stalled ? PA_CUT_STALLED_FILE : PA_CUT_UNMAPPED_CODE);
    if (found.is_stalled) {
      frames.push_back(found.frame);
      return cut(PA_CUT_STALLED_FILE);
    }
    const bool may_be_jit = walk_jit && (found.is_in_binary_of_jit ||
                                         pa_frame_kind_of(found.frame) == PA_KIND_ANONYMOUS);
    if (const auto walk = may_be_jit ? walk_jit(found.frame, registers, count) : std::nullopt) {
      frames.insert(frames.end(), walk->frames.begin(), walk->frames.end());
      if (walk->ends_stack && walk->cut == PA_WHOLE) return PA_WHOLE;
      if (walk->ends_stack) return cut(why_no_copy != PA_WHOLE ? why_no_copy : walk->cut);
      registers = walk->registers;
      count += walk->frames.size() - 1;
      continue;
    }
    if (read_code && interpreted.run_count != 0 &&
        pa_frame_kind_of(found.frame) == PA_KIND_ANONYMOUS)
      pa_rule_from_code(read_code(registers.pc), &found.rule);
    const uint64_t frame = pa_frame_to_record(found.frame, &registers, &found.rule);
    const pa_step step = pa_unwind_step(&registers, &memory, &found.rule);
    pa_undo_return_probe(&registers, &sample.return_probes);
    place_interpreted_frames(pa_take_interpreted_run(&interpreted, registers.values[PA_REG_SP]));
    frames.push_back(frame);
    if (step == PA_STEP_COMPLETE) return PA_WHOLE;
    if (step == PA_STEP_CUT || sample.leaf_only != 0)
      return cut(why_no_copy != PA_WHOLE ? why_no_copy : pa_why_step_failed(&found.rule));
  }
  return cut(PA_CUT_TOO_DEEP);
}

}  // namespace pmuagent

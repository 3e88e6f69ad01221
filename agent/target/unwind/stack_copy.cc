#include "agent/target/unwind/stack_copy.h"

#include "pmuagent/interpreters_code.h"

struct pa_memory {
  const pmuagent::StackCopy& copy;
  const pmuagent::CodeReader& read_code;
};

PA_INLINE bool pa_read_word(const pa_memory* memory, __u64 address, __u64* word) {
  return memory->copy.Read(address, word, sizeof(*word));
}

PA_INLINE __u64 pa_read_code(const pa_memory* memory, __u64 address) {
  return memory->read_code ? memory->read_code(address) : 0;
}

namespace pmuagent {
namespace {

// For anonymous code in a thread with interpreted frames. Returns whether it is the interpreter's.
bool FindRuleInInterpretersCode(const pa_interpreted_stack& interpreted,
                                const pa_registers& registers, const pa_memory& memory,
                                FrameRule& found) {
  for (uint32_t words = 0; interpreted.generated_frame != 0 && words < PA_MAX_PUSHED_WORDS;
       ++words) {
    if (!pa_find_rule_in_generated(&interpreted, &registers, &memory, words, &found.rule)) continue;
    found.frame = interpreted.generated_frame;
    return true;
  }
  pa_rule_from_code(pa_read_code(&memory, registers.pc), &found.rule);
  return false;
}

}  // namespace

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
  const pa_memory memory{copy, read_code};
  pa_registers registers = sample.registers;
  pa_interpreted_stack interpreted = sample.interpreted;
  const auto place_interpreted_frames = [&](uint32_t end) {
    while (interpreted.frames_placed < end)
      frames.push_back(interpreted.frames[interpreted.frames_placed++]);
  };
  const auto end = [&](pa_cut_reason reason) {
    place_interpreted_frames(pa_take_last_interpreted_frames(&interpreted, reason == PA_WHOLE));
    return reason;
  };
  const auto why_no_copy = static_cast<pa_cut_reason>(sample.why_no_copy);
  for (size_t count = sample.user_frame_count; count < PA_MAX_USER_FRAMES; ++count) {
    uint64_t address = pa_frame_address(&registers);
    FrameRule found = find_rule(address);
    if (found.is_in_shared_memory && pa_move_to_stand_in(&interpreted, &registers)) continue;
    if (found.frame == 0) return end(found.is_stalled ? PA_CUT_STALLED_FILE : PA_CUT_UNMAPPED_CODE);
    if (found.is_stalled) {
      frames.push_back(found.frame);
      return end(PA_CUT_STALLED_FILE);
    }
    const bool may_be_jit = walk_jit && (found.is_in_binary_of_jit ||
                                         pa_frame_kind_of(found.frame) == PA_KIND_ANONYMOUS);
    if (const auto walk = may_be_jit ? walk_jit(found.frame, registers, count) : std::nullopt) {
      frames.insert(frames.end(), walk->frames.begin(), walk->frames.end());
      if (walk->ends_stack && walk->cut == PA_WHOLE) return end(PA_WHOLE);
      if (walk->ends_stack) return end(why_no_copy != PA_WHOLE ? why_no_copy : walk->cut);
      registers = walk->registers;
      count += walk->frames.size() - 1;
      continue;
    }
    if (interpreted.run_count != 0 && pa_frame_kind_of(found.frame) == PA_KIND_ANONYMOUS &&
        FindRuleInInterpretersCode(interpreted, registers, memory, found))
      address = interpreted.base + interpreted.code.loop[0].start;
    const uint64_t frame = pa_frame_to_record(found.frame, &registers, &found.rule);
    const pa_step step = pa_unwind_step(&registers, &memory, &found.rule);
    pa_undo_return_probe(&registers, &sample.return_probes);
    place_interpreted_frames(
        pa_take_interpreted_run(&interpreted, address, registers.values[PA_REG_SP]));
    frames.push_back(frame);
    if (step == PA_STEP_COMPLETE ||
        (step == PA_STEP_CUT && pa_is_start_of_fiber(&interpreted, registers.pc)))
      return end(PA_WHOLE);
    if (step == PA_STEP_CUT || sample.leaf_only != 0)
      return end(why_no_copy != PA_WHOLE ? why_no_copy : pa_why_step_failed(&found.rule));
  }
  return end(PA_CUT_TOO_DEEP);
}

}  // namespace pmuagent

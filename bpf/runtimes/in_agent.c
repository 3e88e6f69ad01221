// Compiles the runtimes' BPF halves for the agent.
#include "bpf/runtimes/dispatch.h"
#include "pmuagent/unwind_step.h"

PA_INLINE bool pa_read_word(const struct pa_memory* memory, __u64 address, __u64* word) {
  return reading.access->read_stack(reading.access->context, address, word, sizeof(*word));
}

static void begin_reading(const struct pa_thread_access* access, const struct pa_sample* sample) {
  memset(&reading, 0, sizeof(reading));
  reading.access = access;
  reading.thread_pointer = sample->thread_pointer;
}

void pa_read_blocked_thread(const struct pa_thread_access* access,
                            const struct pa_runtime_layout* layout, __u64 base,
                            struct pa_sample* sample) {
  begin_reading(access, sample);
  struct scratch scratch = {.runtime_layout = *layout, .sample = *sample};
  call_interpreter(&scratch, base);
  *sample = scratch.sample;
}

static __u64 step_in_ranges(struct scratch* scratch, const struct pa_jit_range* range) {
  const __u64 address = pa_frame_address(&scratch->sample.registers);
  while (range->end != 0 && (address < range->start || address >= range->end)) range++;
  if (range->end == 0) return 0;
  if (range->is_binary)
    return step_in_binary_of_jit(scratch, address, address - range->start + range->file_offset);
  scratch->jit_position = 0;
  return call_jit(scratch, address);
}

bool pa_walk_generated_code(const struct pa_thread_access* access,
                            const struct pa_runtime_layout* jit, const struct pa_jit_range* ranges,
                            struct pa_sample* sample, __u64* stack_pointers) {
  begin_reading(access, sample);
  struct scratch scratch = {.jit = *jit, .sample = *sample};
  struct pa_sample* walked = &scratch.sample;
  enum pa_step step = PA_STEP_CONTINUE;
  while (step == PA_STEP_CONTINUE && walked->user_frame_count < PA_MAX_USER_FRAMES) {
    const __u64 frame = step_in_ranges(&scratch, ranges);
    if (frame == 0) break;
    if (stack_pointers) *stack_pointers++ = walked->registers.values[PA_REG_SP];
    walked->frames[walked->stack.frame_count++ % PA_MAX_FRAMES] = frame;
    walked->user_frame_count++;
    step = pa_unwind_step(&walked->registers, NULL, &scratch.rule);
  }
  if (step == PA_STEP_CUT) cut_stack(walked, pa_why_step_failed(&scratch.rule));
  *sample = *walked;
  return step == PA_STEP_CONTINUE;
}

__u64 pa_frame_in_generated_code(const struct pa_thread_access* access,
                                 const struct pa_runtime_layout* jit,
                                 const struct pa_sample* sample, __u64 address) {
  begin_reading(access, sample);
  struct scratch scratch = {.jit = *jit, .sample = *sample};
  return call_jit(&scratch, address);
}

// An interpreter's frames, read in one go and waiting to be placed among the native ones. BPF fills
// it in, and whichever unwinder then walks the native stack takes the frames out.
#pragma once

#include "pmuagent/frames.h"

#define PA_MAX_INTERPRETED_FRAMES 256
#define PA_MAX_INTERPRETED_RUNS 256

struct pa_code_range {
  __u32 start;  // An offset in the interpreter's binary.
  __u32 bytes;
};

// The machine code of an interpreter. A function has two ranges, since it may have a cold part.
struct pa_interpreter_code {
  struct pa_code_range entry[2];  // The function that is called once for each run.
  struct pa_code_range loop[2];   // The one that it calls to execute the run, if that is another.
  // If the interpreter generates code that only pushes to the stack: all that may call such code.
  struct pa_code_range callers_of_generated;
  // If it generates code, in shared memory, that runs in the loop's own frame: a place in the loop.
  __u32 stand_in_for_generated;
  __u32 uses_pcre;  // The generated code in its private memory is that of regular expressions.
};

// A run is the frames that one call of the interpreter's loop executes, innermost first. Its anchor
// is an address inside that call's native frame, or 0 if the call is to be told by its code.
struct pa_interpreted_stack {
  __u32 frame_count;
  __u32 run_count;
  __u32 frames_placed;
  __u32 runs_placed;
  __u32 optional_runs;    // How many of the last ones may have no call of the loop.
  __u32 is_inside_run;    // The last run is placed, and its entry's frame is yet to come.
  __u64 generated_frame;  // Stands for the interpreter's generated code; 0 if it makes none.
  __u64 base;             // Where offset 0 of the binary would be; 0 unless `code` is set.
  __u64 anchors[PA_MAX_INTERPRETED_RUNS];
  __u16 run_ends[PA_MAX_INTERPRETED_RUNS];
  __u64 frames[PA_MAX_INTERPRETED_FRAMES];
  struct pa_interpreter_code code;
};

PA_INLINE bool pa_is_in_code(const struct pa_code_range* range, __u64 offset) {
  return offset - range->start < range->bytes;
}

// Takes the next run if it belongs to the native frame that was just unwound, whose code is at
// `address` and whose caller has that stack pointer. Returns the index up to which `frames` should
// now be placed.
PA_INLINE __u32 pa_take_interpreted_run(struct pa_interpreted_stack* stack, __u64 address,
                                        __u64 caller_sp) {
  const __u32 run = stack->runs_placed % PA_MAX_INTERPRETED_RUNS;
  if (stack->runs_placed >= stack->run_count || stack->anchors[run] >= caller_sp)
    return stack->frames_placed;
  if (stack->anchors[run] == 0) {
    const struct pa_interpreter_code* code = &stack->code;
    const __u64 offset = address - stack->base;
    const bool is_entry =
        pa_is_in_code(&code->entry[0], offset) || pa_is_in_code(&code->entry[1], offset);
    if (!is_entry && !pa_is_in_code(&code->loop[0], offset) &&
        !pa_is_in_code(&code->loop[1], offset))
      return stack->frames_placed;
    const bool was_inside_run = stack->is_inside_run;
    stack->is_inside_run = !is_entry;
    if (was_inside_run) return stack->frames_placed;
  }
  stack->runs_placed++;
  return stack->run_ends[run];
}

// For a step that was cut. A fiber begins with a return address of 0, which is believed if all the
// interpreter's frames have found their places above it.
PA_INLINE bool pa_is_start_of_fiber(const struct pa_interpreted_stack* stack,
                                    __u64 return_address) {
  return return_address == 0 && stack->runs_placed != 0 &&
         stack->runs_placed + stack->optional_runs >= stack->run_count;
}

// The index up to which `frames` should be placed when the native stack has ended. The interpreter
// knows its callers even where the native ones are lost, or where their code was not recognised.
PA_INLINE __u32 pa_take_last_interpreted_frames(const struct pa_interpreted_stack* stack,
                                                bool is_whole) {
  const __u32 count = stack->run_count - stack->optional_runs;
  const __u32 last = (count - 1) % PA_MAX_INTERPRETED_RUNS;
  if (!is_whole) return stack->frame_count;
  return count != 0 && stack->anchors[last] == 0 ? stack->run_ends[last] : 0;
}

// CPython's frames, which BPF reads from the interpreter and places among the native ones.
#pragma once

#include "pmuagent/frames.h"

#define PA_MAX_PYTHON_FRAMES 256
#define PA_MAX_PYTHON_RUNS 64
#define PA_MAX_PYTHON_BINARIES 256

// A Python frame is a code object's id above the index of an instruction.
#define PA_PYTHON_INSTRUCTION_BITS 17
#define PA_PYTHON_INSTRUCTION_MASK ((1ULL << PA_PYTHON_INSTRUCTION_BITS) - 1)
#define PA_PYTHON_CODE_MASK ((PA_FRAME_PYTHON - 1) & ~PA_PYTHON_INSTRUCTION_MASK)

// Offsets in one binary's structures.
struct pa_python_layout {
  __s64
      runtime;  // Of _PyRuntime, from where the file's offset 0 would be if mapped as its code is.
  __u32 runtime_interpreter;
  __u32 interpreter_threads;
  __u32 thread_next;
  __u32 thread_id;
  __u32 thread_frame;  // Leads to a _PyCFrame if `has_cframe`, or else to the frame.
  __u32 has_cframe;
  __u32 cframe_frame;
  __u32 cframe_previous;
  __u32 frame_code;
  __u32 frame_previous;
  __u32 frame_instruction;
  __u32 frame_is_entry;  // 0 where a frame on the C stack marks each entry instead.
  __u32 frame_owner;
  __u32 code_file;
  __u32 code_name;
  __u32 code_lines;
  __u32 code_first_line;
  __u32 code_instructions;
  __u32 ascii_data;
  __u32 unicode_data;
};

// A run is the frames that one call of the evaluation loop executes, innermost first. Its anchor is
// an address inside that call's native frame.
struct pa_python_stack {
  __u32 frame_count;
  __u32 run_count;
  __u32 frames_placed;
  __u32 runs_placed;
  __u64 cut;
  __u64 anchors[PA_MAX_PYTHON_RUNS];
  __u32 run_ends[PA_MAX_PYTHON_RUNS];
  __u64 frames[PA_MAX_PYTHON_FRAMES];
};

// How many frames are to have been placed once the native frame below `caller_sp` is reached.
PA_INLINE __u32 pa_take_python_run(struct pa_python_stack* python, __u64 caller_sp) {
  const __u32 run = python->runs_placed % PA_MAX_PYTHON_RUNS;
  if (python->runs_placed >= python->run_count || python->anchors[run] >= caller_sp) {
    return python->frames_placed;
  }
  python->runs_placed++;
  return python->run_ends[run];
}

struct pa_python_text {
  __u32 bytes;
  __u32 character_bytes;
  __u8 data[512];
};

// Sent when a code object is first seen, since its process may be gone when it is named.
struct pa_python_code {
  __u64 kind;
  __u64 id;
  __u32 first_line;
  __u32 line_table_bytes;
  struct pa_python_text name;
  struct pa_python_text file;
  __u8 line_table[4096];
};

// What the two halves of the CPython runtime agree on. It is C that compiles both into the agent
// and, through bpf/runtimes/cpython.h, for BPF.
#pragma once

#include "pmuagent/frames.h"

// A frame's value is a code object's id above the index of an instruction.
#define PA_PYTHON_INSTRUCTION_BITS 17
#define PA_PYTHON_INSTRUCTION_MASK ((1ULL << PA_PYTHON_INSTRUCTION_BITS) - 1)
#define PA_PYTHON_CODE_MASK (PA_FRAME_VALUE_MASK & ~PA_PYTHON_INSTRUCTION_MASK)

// Offsets in one binary's structures.
struct pa_python_layout {
  // Of _PyRuntime, from where the file's offset 0 would be if mapped as its code is.
  __s64 runtime;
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

// What the two halves of the PHP runtime agree on. It is C that compiles both into the agent and,
// through bpf/runtimes/php.h, for BPF.
#pragma once

#include "pmuagent/interpreted_stack.h"

// Stands for all the code that PCRE2 has generated.
#define PA_PHP_FRAME_OF_PCRE pa_frame(PA_KIND_php, 0)

// Offsets in the Zend engine's structures, and their sizes. An opline is an instruction.
struct pa_php_offsets {
  __u32 version;  // Of the API for modules, which is a date.
  __u32 release;  // 802 for 8.2.
  __u32 globals_frame;
  __u32 frame_opline;
  __u32 frame_function;
  __u32 frame_flags;
  __u32 frame_previous;
  __u32 entry_flag;  // Marks a frame that was called from C.
  __u32 function_name;
  __u32 function_class;
  __u32 function_file;
  __u32 function_first_line;
  __u32 function_oplines;
  __u32 function_opline_count;
  __u32 class_name;
  __u32 opline_bytes;
  __u32 opline_line;
  __u32 string_hash;
  __u32 string_length;
  __u32 string_data;
};

struct pa_php_layout {
  struct pa_php_offsets at;
  struct pa_interpreter_code code;
  __u32 globals;  // From the base.
};

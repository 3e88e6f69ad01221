// What the two halves of the Ruby runtime agree on. It is C that compiles both into the agent and,
// through bpf/runtimes/ruby.h, for BPF.
#pragma once

#include "pmuagent/code_notices.h"
#include "pmuagent/interpreted_stack.h"
#include "pmuagent/thread_locals.h"

enum pa_ruby_code_type {
  // The body of an instruction sequence, told by the third and fourth word of its label and by
  // pa_ruby_hash_of_body. A position is an index into its instructions.
  PA_RUBY_SEQUENCE,
  // The same for the top of a file or of an eval, which is told by the end of its path too.
  PA_RUBY_FILE,
  // A method written in C. The address is that of the table of symbols, and the identity its ID.
  PA_RUBY_C_FUNCTION,
  PA_RUBY_GENERATED_CODE,
};

// `path` is the address of that object. But the top of every file has the same label and first
// line, and is freed once it has run, so there it is the path's last eight bytes.
PA_INLINE __u64 pa_ruby_hash_of_body(__u32 first_line, __u32 size, __u64 instructions, __u64 path) {
  return pa_mix(pa_mix(pa_mix(first_line, size), instructions), path);
}

// In the first word of an object. The flag is set in an array that holds its own elements, and in a
// string that does not hold its own text.
#define PA_RUBY_TYPE_MASK 0x1f
#define PA_RUBY_STRING 5
#define PA_RUBY_ARRAY 7
#define PA_RUBY_EMBEDDING_FLAG (1 << 13)

// Offsets in Ruby's structures, and their sizes. A context is a thread's or a fiber's.
struct pa_ruby_offsets {
  __u16 version;  // 301 for 3.1.
  __u16 context_stack;
  __u16 context_stack_words;
  __u16 context_frame;
  __u16 frame_bytes;
  __u16 frame_pc;
  __u16 frame_iseq;
  __u16 frame_environment;
  __u16 entry_definition;
  __u16 definition_id;
  __u16 iseq_body;
  __u16 body_size;
  __u16 body_instructions;
  __u16 body_path;
  __u16 body_label;
  __u16 body_first_line;
  __u16 first_line_bytes;  // 8 where it is a Ruby integer.
  __u16 body_lines;
  __u16 body_line_count;
  __u16 body_line_index;
  __u16 line_bytes;
  __u16 string_embedded;
  __u16 string_pointer;
  __u16 array_embedded;
  __u16 array_pointer;
  __u16 last_operator_id;
};

struct pa_ruby_layout {
  struct pa_ruby_offsets at;
  struct pa_interpreter_code code;
  struct pa_thread_locals locals;  // One of them points to the context.
  __u32 symbols;                   // Of the array of symbols, from the base; 0 if it is not known.
};

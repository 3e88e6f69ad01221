// What the two halves of the Perl runtime agree on. It is C that compiles both into the agent and,
// through bpf/runtimes/perl.h, for BPF.
#pragma once

#include "pmuagent/interpreted_stack.h"
#include "pmuagent/thread_locals.h"

// Offsets in Perl's structures, their sizes, and some constants. A statement is a COP, a stack a
// PERL_SI, a sub the body of a CV, a glob that of a GV, and a key a HEK.
struct pa_perl_offsets {
  __u16 version;  // 36 for 5.36.
  __u16 interpreter_statement;
  __u16 interpreter_stack;
  __u16 stack_contexts;
  __u16 stack_previous;
  __u16 stack_top;
  __u16 context_bytes;
  __u16 context_statement;
  __u16 context_return;
  __u16 context_sub;
  __u16 context_required;
  __u16 context_text;
  __u16 type_sub;
  __u16 type_format;
  __u16 type_eval;
  __u16 statement_line;
  __u16 statement_file;
  __u16 sub_package;
  __u16 sub_glob;
  __u16 sub_file;
  __u16 sub_flags;
  __u16 sub_start;
  __u16 has_own_name;  // The flag of a sub that has a key in place of a glob.
  __u16 glob_name;
  __u16 glob_package;
  __u16 package_name;
  __u16 package_name_count;
  __u16 key_length;
  __u16 key_data;
};

struct pa_perl_layout {
  struct pa_perl_offsets at;
  struct pa_interpreter_code code;
  // A build with threads has a pointer to the interpreter among its thread-local variables. One
  // without has these two as variables, which count from the base.
  struct pa_thread_locals locals;
  __u32 interpreter;
  __u32 statement;
  __u32 stack;
};

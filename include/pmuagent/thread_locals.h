// How to find a binary's thread-local variables on x86-64. The agent works it out from the file,
// and BPF follows it for each thread.
#pragma once

#include "pmuagent/types.h"

enum pa_thread_locals_kind {
  PA_LOCALS_NONE,
  PA_LOCALS_AT_OFFSET,         // From the thread pointer, as in an executable.
  PA_LOCALS_AT_LOADED_OFFSET,  // The loader has put a further offset in the slot.
  PA_LOCALS_BY_MODULE,         // It has put there an index into the thread's vector of modules.
};

struct pa_thread_locals {
  __u16 kind;
  __u16 vector_entry_bytes;
  __s32 offset;
  __u32 slot;  // An address in the binary, from where the file's offset 0 would be.
  __u32 bytes;
};

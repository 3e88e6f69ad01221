// A frame is one word that means the same in every process. For a caller it holds the return
// address less one, which lies inside the call.
#pragma once

#include "pmuagent/types.h"

#define PA_MAX_KERNEL_FRAMES 127
#define PA_MAX_USER_FRAMES 512
#define PA_MAX_FRAMES 1024  // A power of two that holds all of a stack's frames.

#define PA_FRAME_KERNEL (1ULL << 63)     // The word is a kernel address.
#define PA_FRAME_ANONYMOUS (1ULL << 62)  // The rest is an address in memory that has no file.
#define PA_FRAME_PYTHON (1ULL << 61)     // See python.h.
// Any other frame is a file id above an offset into that file.
#define PA_FRAME_OFFSET_BITS 36
#define PA_FRAME_OFFSET_MASK ((1ULL << PA_FRAME_OFFSET_BITS) - 1)
#define PA_MAX_FILE_ID 0xffffffU

// No file has id 0. After a stack's root come this word and the frame that a precise event blames.
#define PA_FRAME_PRECISE_FOLLOWS 1

#define PA_FILE_VDSO 1
#define PA_FIRST_FILE_ID 2

PA_INLINE __u64 pa_file_frame(__u32 file_id, __u64 offset) {
  return (__u64)file_id << PA_FRAME_OFFSET_BITS | (offset & PA_FRAME_OFFSET_MASK);
}

PA_INLINE __u32 pa_frame_file(__u64 frame) {
  return (frame >> PA_FRAME_OFFSET_BITS) & PA_MAX_FILE_ID;
}

// One of the three flags, or else a file id.
PA_INLINE __u64 pa_frame_source(__u64 frame) {
  if (frame & PA_FRAME_KERNEL) return PA_FRAME_KERNEL;
  if (frame & PA_FRAME_ANONYMOUS) return PA_FRAME_ANONYMOUS;
  return frame & PA_FRAME_PYTHON ? PA_FRAME_PYTHON : pa_frame_file(frame);
}

// The kernel's identity of a mapped file. It changes when the file is rewritten in place.
struct pa_file_key {
  __u64 inode;
  __u64 size;
  __u64 modified_ns;
  __u32 device;
  __u32 generation;
};

struct pa_file {
  __u32 id;  // 0 for a JIT's memory.
  __u16 has_rules;
  __u16 python_layout;  // 0 unless it is an interpreter.
};

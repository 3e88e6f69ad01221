// A frame is one word: a kernel address, or a kind with a value. BPF and the agent's unwinder both
// make frames. A runtime names its own, and the symbolizer names the rest. A native user-mode
// caller's frame holds its return address less one, which lies inside the call. For kernel frames
// the symbolizer subtracts the one.
#pragma once

#include "pmuagent/runtimes.h"
#include "pmuagent/types.h"

#define PA_MAX_KERNEL_FRAMES 127
#define PA_MAX_USER_FRAMES 512
#define PA_MAX_FRAMES 1024  // A power of two that holds all of a stack's frames.

#define PA_KIND_OF_RUNTIME(name) PA_KIND_##name,
enum pa_frame_kind {
  PA_KIND_FILE,  // The value is a file id above an offset into that file.
  PA_FOR_EACH_RUNTIME(PA_KIND_OF_RUNTIME, PA_KIND_OF_RUNTIME)  // Each gives its own meaning.
  PA_KIND_KERNEL = 16,  // The top bit is set, and the whole word is the address.
};
// Code in memory that has no file, and that no other JIT has claimed. The value is its address.
#define PA_KIND_ANONYMOUS PA_KIND_perf_map

#define PA_FRAME_KERNEL (1ULL << 63)
#define PA_FRAME_VALUE_BITS 59
#define PA_FRAME_VALUE_MASK ((1ULL << PA_FRAME_VALUE_BITS) - 1)
#define PA_FRAME_OFFSET_BITS 35
#define PA_FRAME_OFFSET_MASK ((1ULL << PA_FRAME_OFFSET_BITS) - 1)
#define PA_MAX_FILE_ID 0xffffffU

// A marker that follows a stack's outermost frame. The next word is the frame that a precise event
// blames. The marker cannot be a real frame, because no file has id 0.
#define PA_FRAME_PRECISE_FOLLOWS 1

#define PA_FILE_VDSO 1
#define PA_FIRST_FILE_ID 2

PA_INLINE __u64 pa_frame(__u64 kind, __u64 value) {
  return kind << PA_FRAME_VALUE_BITS | (value & PA_FRAME_VALUE_MASK);
}

PA_INLINE __u32 pa_frame_kind_of(__u64 frame) {
  return frame & PA_FRAME_KERNEL ? (__u32)PA_KIND_KERNEL : (__u32)(frame >> PA_FRAME_VALUE_BITS);
}

PA_INLINE __u64 pa_file_frame(__u32 file_id, __u64 offset) {
  return (__u64)file_id << PA_FRAME_OFFSET_BITS | (offset & PA_FRAME_OFFSET_MASK);
}

PA_INLINE __u32 pa_frame_file(__u64 frame) {
  return (frame >> PA_FRAME_OFFSET_BITS) & PA_MAX_FILE_ID;
}

// The kernel's identity of a mapped file. It changes when the file is rewritten in place, unless
// its size and mtime are kept.
struct pa_file_key {
  __u64 inode;
  __u64 size;
  __u64 modified_ns;
  __u32 device;
  __u32 generation;
};

// A key with this device is that of memory which may hold a copy of a file's code, as on huge
// pages. The other fields then tell the process and the range.
#define PA_DEVICE_OF_COPIED_CODE 0xffffffffU

struct pa_file {
  __u32 id;  // 0 for a JIT's memory.
  __u8 has_rules;
  __u8 has_jit_code;
  __u16 runtime_layout;  // An index into the table of layouts; 0 unless the file is a runtime's.
  // The file's ctime. It is not in the key, since a new link changes it too. For copied code it is
  // instead what turns an address into an offset.
  union {
    __u64 changed_ns;
    __u64 offset_minus_address;
  };
};

#define PA_MAX_FILES_WITH_RULES 8000
#define PA_MAX_OTHER_FILES 2048

// For each process, the address of some code of its interpreter. Processes may share a slot.
#define PA_INTERPRETER_SLOT_BITS 13
PA_INLINE __u32 pa_interpreter_slot(__u64 image) {
  return pa_mix(0, image) >> (64 - PA_INTERPRETER_SLOT_BITS);
}

// The bits above the address tell the processes of one slot apart.
PA_INLINE __u64 pa_slot_for_interpreter(__u64 address, __u64 image) {
  return image << 48 | address;
}
PA_INLINE __u64 pa_interpreter_in_slot(__u64 slot, __u64 image) {
  const __u64 address = slot ^ image << 48;
  return address >> 48 == 0 ? address : 0;
}

#define PA_MAX_RUNTIME_LAYOUTS 256
#define PA_MAX_JIT_PROCESSES 1024
#define PA_MAX_PRELOADED_PROCESSES 16

// Stands for pa_task::image before a process's first sample, since /proc does not tell that.
PA_INLINE __u64 pa_preloaded_process(__u32 pid, __u64 initial_sp) {
  return pa_mix(pa_mix(0, pid), initial_sp);
}

// Where a runtime keeps what BPF has to read: an interpreter in one binary, or a JIT in one
// process. Only that runtime knows the words.
struct pa_runtime_layout {
  __u64 kind;
  // For a JIT whose binary has code that only it can step over: where that is in the file.
  __u32 code_offset;
  __u32 code_bytes;
  __u64 words[30];
};

// How to find a frame's caller, in the form that BPF and the agent both run.
#pragma once

#include "pmuagent/frames.h"
#include "pmuagent/types.h"

// Registers have their DWARF numbers. Those that survive a call are tracked, because a caller's
// rule may be based on any of them.
#define PA_REGISTERS 32
#define PA_TRACKED_REGISTERS 6
#ifdef PA_X86_64
#define PA_GENERAL_REGISTERS 16
#define PA_REG_FP 6
#define PA_REG_SP 7
#define PA_REG_RETURN 16
#define PA_CALLER_SAVED_REGISTERS 0xf37U  // rax, rdx, rcx, rsi, rdi, r8 to r11
PA_INLINE __u32 pa_tracked_register(__u32 index) {
  return index == 0 ? PA_REG_FP : index == 1 ? 3 : 10 + index;  // rbp, rbx, r12 to r15
}
#else
#define PA_GENERAL_REGISTERS 32
#define PA_REG_FP 29
#define PA_REG_SP 31
#define PA_REG_RETURN 30
#define PA_CALLER_SAVED_REGISTERS 0x7ffffU  // x0 to x18
PA_INLINE __u32 pa_tracked_register(__u32 index) {
  return index == 0 ? PA_REG_FP : 18 + index;  // x29, x19 to x23
}
#endif

// Where the caller's value of a register is: one of these in the low bits, under a signed operand.
enum pa_place_kind {
  PA_PLACE_UNCHANGED,
  PA_PLACE_LOST,
  PA_PLACE_REGISTER,  // The operand is the register's number.
  PA_PLACE_AT_CFA,    // The operand is an offset in bytes, here and below.
  PA_PLACE_AT_SP,
  PA_PLACE_AT_FP,
};
#define PA_PLACE_KIND_BITS 3

PA_INLINE __s32 pa_place(enum pa_place_kind kind, __s32 operand) {
  return (__s32)((__u32)operand << PA_PLACE_KIND_BITS | kind);
}
PA_INLINE __u32 pa_place_kind_of(__s32 place) { return place & ((1 << PA_PLACE_KIND_BITS) - 1); }
PA_INLINE __s64 pa_place_operand(__s32 place) { return place >> PA_PLACE_KIND_BITS; }

enum pa_rule_kind {
  PA_RULE_NONE,         // No CFI covers the address: try the frame pointer.
  PA_RULE_DIRECT,       // CFA = base + offset + index * scale
  PA_RULE_INDIRECT,     // CFA = *(base + offset + index * scale) + addend
  PA_RULE_SIGNAL,       // The kernel's signal frame, which holds every register.
  PA_RULE_FIRST_FRAME,  // The thread began here.
  PA_RULE_UNSUPPORTED,
};

struct pa_rule {
  __u8 kind;
  __u8 cfa_base;
  __u8 cfa_index;
  __u8 cfa_scale;
  __s32 cfa_offset;
  __s32 cfa_addend;
  __s32 return_address;
  __s32 saved[PA_TRACKED_REGISTERS];
};
#define PA_RULE_WORDS 5

// Rules are loaded by the chunk: 64 KiB of one file. A chunk is keyed by pa_chunk_key.
#define PA_MAX_CHUNKS 8192
#define PA_MIN_ARENA_WORDS (1U << 17)  // Twice the largest chunk and its margin.
#define PA_CHUNK_BITS 16
#define PA_CHUNK_BYTES (1U << PA_CHUNK_BITS)

PA_INLINE __u64 pa_chunk_key(__u64 frame) { return frame >> PA_CHUNK_BITS; }

// A chunk's place in the arena, the array of 64-bit words that holds all loaded rules. The chunk's
// rows come first, two to a word, and its rules follow. A row has an offset in the chunk in its
// high 16 bits, and a rule's number in its low 16. Rows are sorted, and the first is at offset 0.
struct pa_chunk {
  __u32 first_word;
  __u32 row_count;
};

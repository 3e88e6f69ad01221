// Gives the agent a sample that BPF cannot finish, with a copy of the rest of its stack.
// finish_sample calls it, and the unwinder's thread gets the sample in WindowBuilder::AddSample.
#pragma once

#include "bpf/arch.h"
#include "bpf/common.h"
#include "bpf/counters.h"
#include "bpf/unwinder.h"

// A page that cannot be read is a hole, not the end: a large array may never have been touched.
static long copy_page(__u32 page, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch || page >= PA_COPY_PAGES) return 1;
  struct pa_sample* sample = &scratch->sample;
  const __u64 address = sample->copy_address + page * PA_COPY_PAGE_BYTES;
  if (address >= sample->copy_end) return 1;
  __u64 offset = page * PA_COPY_PAGE_BYTES;
  PA_OPAQUE(offset);
  if (offset > sizeof(scratch->room_for_copy) - PA_COPY_PAGE_BYTES) return 1;
  __u8* copy = (void*)&sample->frames[pa_words_before_copy(sample)];
  if (bpf_probe_read_user(copy + offset, PA_COPY_PAGE_BYTES, (void*)address) == 0) {
    sample->readable_pages |= 1U << page;
    sample->copy_bytes = offset + PA_COPY_PAGE_BYTES;
  }
  return 0;
}

// Reads a register's value from the stack slot in which it was saved. That slot is in a frame that
// BPF has already walked, so the agent's copy of the stack does not include it.
static long fetch_spilled_register(__u32 number, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch) return 1;
  struct pa_registers* registers = &scratch->sample.registers;
  __u64 value = 0;
  if (!pa_read_register(registers, (void*)scratch, number, &value))
    registers->known &= ~(1U << number);
  registers->values[number % PA_REGISTERS] = value;
  registers->spilled &= ~(1U << number);
  return 0;
}

PA_INLINE void plan_copy(struct scratch* scratch, __u64 thread_pointer) {
  struct pa_sample* sample = &scratch->sample;
  const __u64 sp = sample->registers.values[PA_REG_SP];
  // The main thread's stack ends where it began, and another's at its thread pointer.
  __u64 end = -1ULL;
  if (sample->registers.initial_sp >= sp) end = sample->registers.initial_sp + 1;
  if (thread_pointer > sp && thread_pointer < end) end = thread_pointer;
  sample->thread_pointer = thread_pointer;
  sample->copy_end = end;
  sample->copy_address = (sp - PA_RED_ZONE_BYTES) & ~(PA_COPY_PAGE_BYTES - 1ULL);
}

PA_INLINE void copy_stack(struct scratch* scratch) {
  loop(PA_GENERAL_REGISTERS, fetch_spilled_register, scratch);
  plan_copy(scratch, thread_pointer());
  loop(PA_COPY_PAGES, copy_page, scratch);
}

// An NMI does not wait for the ring's lock. Another CPU holds it only for a moment, so a few tries
// get it, unless the holder is the very program that the NMI has interrupted.
PA_INLINE bool send_sample(struct pa_sample* sample, __u64 bytes, struct pa_scratch_status* status,
                           bool is_crowded) {
  for (int attempt = 0; attempt < 8; attempt++) {
    if (bpf_ringbuf_output(&messages, sample, bytes, 0) == 0) {
      status->cut_for_lack_of_room += is_crowded;
      return true;
    }
    if (bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) + bytes + 16 >= settings.ring_bytes) {
      status->cut_for_lack_of_room++;
      cut_stack(sample, PA_CUT_AGENT_BEHIND);
      return false;
    }
  }
  status->cut_for_busy_ring++;
  cut_stack(sample, PA_CUT_BUSY_RING);
  return false;
}

// Returns whether the agent has the sample now.
VERIFIED_ALONE int hand_over_sample(struct scratch* scratch) {
  struct pa_scratch_status* status = scratch ? status_of(scratch) : NULL;
  if (!status) return false;
  struct pa_sample* sample = &scratch->sample;
  sample->kind = PA_MESSAGE_SAMPLE;
  sample->copy_bytes = 0;
  sample->readable_pages = 0;
  if (settings.frame_pointers_only) {
    sample->leaf_only = true;
    sample->why_no_copy = PA_CUT_FRAME_POINTERS;
  }
  // In a burst the last quarter of the ring is kept for samples without a copy: each still tells
  // the agent which rules to load.
  const bool crowded =
      bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) > settings.ring_bytes / 4 * 3;
  if (crowded && !sample->leaf_only) sample->why_no_copy = PA_CUT_AGENT_BEHIND;
  if (sample->why_no_copy == 0) copy_stack(scratch);

  __u64 copy_bytes = sample->copy_bytes;
  PA_OPAQUE(copy_bytes);
  const __u64 head_bytes = offsetof(struct pa_sample, frames) + pa_words_before_copy(sample) * 8;
  if (copy_bytes > sizeof(scratch->room_for_copy) ||
      !send_sample(sample, head_bytes + copy_bytes, status, crowded))
    return false;
  for (__u32 i = 0; i < PA_MAX_MEMBERS && i < sample->delta_count; i++) {
    enter_in_books(&sample->deltas[i], true);
  }
  return true;
}

static long spin_while_agent_is_behind(__u32 index, __u64* deadline_ns) {
  return !is_agent_behind() || bpf_ktime_get_ns() > *deadline_ns;
}

// Each hit gets a stack, so a burst in code that has no rules yet would fill the ring within
// milliseconds. At a uprobe or a system call the thread holds no lock, and can wait for the agent.
// The wait is in proportion to the copy that it has just sent. With a ring of 4 MiB that gives the
// agent half a second to load rules, and an agent that never answers costs no more than that.
#define WAIT_NS_PER_BYTE 256
VERIFIED_ALONE int let_agent_catch_up(__u32 copy_bytes) {
  if (copy_bytes == 0 || is_of_agent(CURRENT_TASK)) return 0;
  __u64 deadline_ns = bpf_ktime_get_ns() + (__u64)copy_bytes * WAIT_NS_PER_BYTE;
  bpf_loop(1 << 23, spin_while_agent_is_behind, &deadline_ns, 0);
  return 0;
}

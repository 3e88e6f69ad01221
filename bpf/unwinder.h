// Walks the interrupted thread's stack into the sample's frames.
#pragma once

#include "bpf/arch.h"
#include "bpf/common.h"
#include "bpf/mappings.h"
#include "bpf/python.h"
#include "pmuagent/rule_search.h"
#include "pmuagent/unwind_step.h"

// Keyed by frame, which names the same code for ever, so an entry is never out of date.
struct cached_rule {
  __u64 frame;
  struct pa_rule rule;
};
#define RULE_CACHE_BITS 10

DEFINE_MAP(chunks, BPF_MAP_TYPE_HASH, __u64, struct pa_chunk, 1, 0);
DEFINE_MAP(rule_arena, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);
DEFINE_MAP(rule_cache, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct cached_rule, 1 << RULE_CACHE_BITS,
           0);

enum walk_outcome { WALK_CUT, WALK_COMPLETE, WALK_MISSED, WALK_MET_PYTHON };

VERIFIED_ALONE __u64 read_arena(__u32 index) {
  const __u64* word = array_entry(&rule_arena, index);
  return word ? *word : 0;
}

PA_INLINE __u64 pa_arena_word(const struct pa_arena* arena, __u32 index) {
  return read_arena(index);
}

PA_INLINE bool pa_read_word(const struct pa_memory* memory, __u64 address, __u64* word) {
  return bpf_probe_read_user(word, sizeof(*word), (void*)address) == 0;
}

// Puts the frame's rule in the scratch, if its chunk is loaded.
VERIFIED_ALONE int load_rule(__u64 frame) {
  struct scratch* scratch = this_scratch();
  struct cached_rule* cached = array_entry(&rule_cache, pa_mix(0, frame) >> (64 - RULE_CACHE_BITS));
  if (!scratch || !cached) return false;
  if (cached->frame != frame) {
    const __u64 key = pa_chunk_key(frame);
    const struct pa_chunk* chunk = bpf_map_lookup_elem(&chunks, &key);
    if (!chunk) return false;
    const __u32 first_word = pa_find_rule(NULL, *chunk, frame);
    for (int i = 0; i < PA_RULE_WORDS; i++) {
      const __u64 word = read_arena(first_word + i);
      __builtin_memcpy((__u64*)&cached->rule + i, &word, sizeof(word));
    }
    cached->frame = frame;
  }
  scratch->rule = cached->rule;
  return true;
}

VERIFIED_ALONE int step_to_caller(void) {
  struct scratch* scratch = this_scratch();
  if (!scratch) return PA_STEP_CUT;
  struct pa_registers* registers = &scratch->sample.registers;
  if (!settings.frame_pointers_only) return pa_unwind_step(registers, NULL, &scratch->rule);

  if (scratch->rule.kind == PA_RULE_FIRST_FRAME) return PA_STEP_COMPLETE;
  const __u32 next = scratch->sample.user_frame_count;
  if (next >= scratch->frame_pointer_count) return PA_STEP_CUT;
  registers->pc = scratch->frame_pointer_stack[next % 128];
  registers->interrupted = 0;
  return PA_STEP_CONTINUE;
}

PA_INLINE void push_frame(struct pa_sample* sample, __u64 frame) {
  sample->frames[sample->stack.frame_count++ % PA_MAX_FRAMES] = frame;
}

// The frames that an interpreter runs go below the native frame that runs them.
VERIFIED_ALONE int place_python_frames(void) {
  struct scratch* scratch = this_scratch();
  if (!scratch) return 0;
  struct pa_python_stack* python = &scratch->sample.python;
  const __u32 end = pa_take_python_run(python, scratch->sample.registers.values[PA_REG_SP]);
  for (int i = 0; i < PA_MAX_PYTHON_FRAMES && python->frames_placed < end; i++) {
    push_frame(&scratch->sample, python->frames[python->frames_placed++ % PA_MAX_PYTHON_FRAMES]);
  }
  return 0;
}

// The agent must find the process's perf map while the process still runs.
PA_INLINE void announce_jit(const struct pa_task* task) {
  __u64* announced = announcement_slot(task->image);
  if (!announced || *announced == task->image) return;
  struct pa_jit_notice* notice = bpf_ringbuf_reserve(&messages, sizeof(*notice), 0);
  if (!notice) return;
  notice->kind = PA_MESSAGE_JIT;
  notice->task = *task;
  bpf_ringbuf_submit(notice, 0);
  *announced = task->image;
}

PA_INLINE const struct mapping* mapping_of_next_frame(struct scratch* scratch) {
  return &scratch->mappings[(__u32)find_mapping(pa_frame_address(&scratch->sample.registers)) %
                            RECENT_MAPPINGS];
}

// Returns whether to go on; if not, the scratch has the outcome.
VERIFIED_ALONE int walk_one_frame(void) {
  struct scratch* scratch = this_scratch();
  if (!scratch) return false;
  struct pa_sample* sample = &scratch->sample;
  const __u64 address = pa_frame_address(&sample->registers);
  const struct mapping* mapping = mapping_of_next_frame(scratch);
  if (mapping->file.python_layout && !scratch->python_was_read) {
    scratch->outcome = WALK_MET_PYTHON;
    return false;
  }
  // Such a caller is a wrong guess, but the leaf did run there, and the agent may know what it was.
  if (mapping->kind == MAPPING_NONE && sample->user_frame_count > 0) return false;

  const __u64 offset = address - mapping->start + mapping->file_offset;
  __u64 frame = PA_FRAME_ANONYMOUS | address;
  scratch->rule.kind = PA_RULE_NONE;
  if (mapping->kind == MAPPING_ANONYMOUS) {
    announce_jit(&sample->task);
  } else {
    frame = pa_file_frame(mapping->file.id, offset);
    if (mapping->kind != MAPPING_KNOWN_FILE || (mapping->file.has_rules && !load_rule(frame))) {
      sample->missed_file = mapping->key;
      sample->missed_offset = offset;
      scratch->outcome = WALK_MISSED;
      return false;
    }
  }
  frame = pa_frame_to_record(frame, &sample->registers, &scratch->rule);
  sample->user_frame_count++;
  const int step = sample->leaf_only ? PA_STEP_CUT : step_to_caller();
  if (sample->python.run_count) place_python_frames();
  push_frame(sample, frame);
  if (step == PA_STEP_COMPLETE) scratch->outcome = WALK_COMPLETE;
  return step == PA_STEP_CONTINUE && sample->user_frame_count < PA_MAX_USER_FRAMES;
}

static long walk_frames(__u32 index, void* unused) { return !walk_one_frame(); }

// Kernel threads have no user stack; nor has a process that is exiting or halfway through exec,
// whose saved registers belong to a program that is gone.
PA_INLINE bool has_user_stack(struct task_struct* task) {
  return !(task->flags & (PF_KTHREAD | PF_IO_WORKER)) && task->mm && task->mm->end_code != 0;
}

PA_INLINE enum walk_outcome walk_stack(struct overflow* overflow, struct scratch* scratch) {
  struct pa_sample* sample = &scratch->sample;
  struct task_struct* task = current_task();
  sample->stack.frame_count = 0;
  sample->user_frame_count = 0;
  sample->kernel_stack_cut = false;
  __builtin_memset(&sample->python, 0, offsetof(struct pa_python_stack, anchors));
  if (!is_user_mode(overflow->registers[WORD_MODE])) {
    const long bytes = bpf_get_stack(overflow, sample->frames, PA_MAX_KERNEL_FRAMES * 8, 0);
    if (bytes > 0) sample->stack.frame_count = (__u64)bytes / 8;
    // Firmware runs at low addresses, which must not pass for frames of another kind.
    for (__u32 i = 0; i < PA_MAX_KERNEL_FRAMES && i < sample->stack.frame_count; i++) {
      sample->frames[i] |= PA_FRAME_KERNEL;
    }
    sample->kernel_stack_cut = bytes <= 0 || bytes == PA_MAX_KERNEL_FRAMES * 8;
  }
  if (!has_user_stack(task)) return WALK_COMPLETE;

  load_user_registers(overflow, scratch);
  if (sample->registers.pc == 0) return WALK_COMPLETE;  // A worker that never enters user mode.
  sample->registers.initial_sp = task->mm->start_stack;
  scratch->mm = (__u64)BPF_CORE_READ(task, mm);
  scratch->mapping_count = 0;
  scratch->outcome = WALK_CUT;
  if (settings.frame_pointers_only) {
    const long bytes = bpf_get_stack(overflow, scratch->frame_pointer_stack,
                                     sizeof(scratch->frame_pointer_stack), BPF_F_USER_STACK);
    scratch->frame_pointer_count = bytes > 0 ? (__u64)bytes / 8 : 0;
  }
  scratch->python_was_read = settings.frame_pointers_only;
  bpf_loop(PA_MAX_USER_FRAMES, walk_frames, NULL, 0);
  if (scratch->outcome == WALK_MET_PYTHON) {
    const struct mapping* interpreter = mapping_of_next_frame(scratch);
    read_python_stack(interpreter->file.python_layout,
                      interpreter->start - interpreter->file_offset);
    scratch->python_was_read = true;
    scratch->outcome = WALK_CUT;
    bpf_loop(PA_MAX_USER_FRAMES, walk_frames, NULL, 0);
  }
  return scratch->outcome;
}

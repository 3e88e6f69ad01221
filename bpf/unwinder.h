// Walks the interrupted thread's stack into the sample's frames. It also steps over a JIT's frames,
// places an interpreter's, and detects misses. finish_sample calls walk_user_stack, possibly in an
// NMI.
#pragma once

#include "bpf/arch.h"
#include "bpf/common.h"
#include "bpf/mappings.h"
#include "bpf/runtimes/dispatch.h"
#include "pmuagent/interpreters_code.h"
#include "pmuagent/rule_search.h"
#include "pmuagent/unwind_step.h"

#define MAX_SIMPLE_FRAMES 16  // For each call of walk_simple_frames.

// Keyed by frame, which names the same code for ever, so an entry is never out of date.
struct cached_rule {
  __u64 frame;
  struct pa_rule rule;
  __u32 is_simple;        // See classify_rule.
  __u32 saved_registers;  // If so, a bit for each register that the frame saves.
};

DEFINE_MAP(chunks, BPF_MAP_TYPE_HASH, __u64, struct pa_chunk, 1, FILLED_BY_AGENT);
// One value, whose size the agent sets.
DEFINE_MAP(rule_arena, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);
// Each scratch buffer has a stretch of its own.
DEFINE_MAP(rule_caches, BPF_MAP_TYPE_ARRAY, __u32, struct cached_rule, 1, 0);

DEFINE_MAP(runtime_layouts, BPF_MAP_TYPE_ARRAY, __u32, struct pa_runtime_layout,
           PA_MAX_RUNTIME_LAYOUTS, 0);
// BPF fills a slot when it meets an interpreter, and the agent when it finds one.
DEFINE_MAP(interpreters, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1 << PA_INTERPRETER_SLOT_BITS, 0);
// By pa_task::image or pa_preloaded_process, for the processes that the agent has looked at.
DEFINE_MAP(jits, BPF_MAP_TYPE_HASH, __u64, struct pa_runtime_layout,
           PA_MAX_JIT_PROCESSES + PA_MAX_PRELOADED_PROCESSES, FILLED_BY_AGENT);

// A walk that is cut has said why in the sample. A miss is code whose file or rules are not loaded,
// so that the agent has to go on from there.
enum walk_outcome { WALK_COMPLETE, WALK_CUT, WALK_MISSED, WALK_MET_INTERPRETER };

PA_INLINE __u64 pa_arena_word(const struct pa_arena* arena, __u32 index) {
  __u64 word = index;
  PA_OPAQUE(word);
  return ((const __u64*)arena)[word & (settings.rule_arena_words - 1)];
}

// Within one page, so that it can be read if its first word can.
VERIFIED_ALONE int read_stack_block(struct scratch* scratch, __u64 address) {
  if (!scratch) return false;
  __u64 bytes = PA_COPY_PAGE_BYTES - address % PA_COPY_PAGE_BYTES;
  if (bytes < 8) bytes = 8;
  PA_OPAQUE(bytes);
  if (bytes > STACK_BLOCK_BYTES) bytes = STACK_BLOCK_BYTES;
  const bool was_read = bpf_probe_read_user(scratch->block, bytes, (void*)address) == 0;
  scratch->block_start = address;
  scratch->block_bytes = was_read ? bytes & ~7ULL : 0;
  return was_read;
}

// The shift moves the bits of an unaligned offset to the top, so one comparison tests both.
PA_INLINE bool is_aligned_and_in_block(const struct scratch* scratch, __u64 offset) {
  return (offset | offset << 61) < scratch->block_bytes;
}

// In BPF, `memory` is the scratch buffer. It caches a block of the stack, because a call of
// bpf_probe_read_user costs more than copying the block does.
PA_INLINE bool pa_read_word(const struct pa_memory* memory, __u64 address, __u64* word) {
  struct scratch* scratch = (void*)memory;
  __u64 offset = address - scratch->block_start;
  if (!is_aligned_and_in_block(scratch, offset)) {
    if (!read_stack_block(scratch, address)) return false;
    offset = 0;
  }
  *word = scratch->block[offset / 8 % (STACK_BLOCK_BYTES / 8)];
  return true;
}

PA_INLINE __u64 pa_read_code(const struct pa_memory* memory, __u64 address) {
  return user_word(address);
}

// A rule is simple if the CFA is a preserved register plus an offset, and all that the frame saves
// lies at offsets from the CFA. Compilers make hardly any others.
PA_INLINE void classify_rule(struct cached_rule* cached) {
  const struct pa_rule* rule = &cached->rule;
  __u64 differences = (rule->kind ^ PA_RULE_DIRECT) | rule->cfa_scale | (__u32)rule->cfa_addend |
                      (pa_place_kind_of(rule->return_address) ^ PA_PLACE_AT_CFA) |
                      (PA_CALLER_SAVED_REGISTERS >> rule->cfa_base % PA_REGISTERS & 1);
  __u32 saved = 0;
#pragma unroll
  for (int index = 0; index < PA_TRACKED_REGISTERS; index++) {
    __u64 is_saved = rule->saved[index] & 1;
    PA_OPAQUE(is_saved);
    differences |= pa_place_kind_of(rule->saved[index]) ^ is_saved * PA_PLACE_AT_CFA;
    saved |= is_saved << pa_tracked_register(index);
  }
  cached->is_simple = differences == 0;
  cached->saved_registers = saved;
}

// Returns whether the frame's chunk is loaded.
VERIFIED_ALONE int cache_rule(struct cached_rule* cached, __u64 frame) {
  const __u64 key = pa_chunk_key(frame);
  const struct pa_chunk* chunk = bpf_map_lookup_elem(&chunks, &key);
  const struct pa_arena* arena = array_entry(&rule_arena, 0);
  if (!chunk || !cached || !arena) return false;
  const __u32 first_word = pa_find_rule(arena, *chunk, frame);
  for (int i = 0; i < PA_RULE_WORDS; i++) {
    const __u64 word = pa_arena_word(arena, first_word + i);
    __builtin_memcpy((__u64*)&cached->rule + i, &word, sizeof(word));
  }
  cached->frame = frame;
  classify_rule(cached);
  return true;
}

PA_INLINE struct cached_rule* cache_slot(const struct scratch* scratch, __u64 frame) {
  const __u32 bits = settings.rule_cache_bits;
  return array_entry(&rule_caches, scratch->index << bits | pa_mix(0, frame) >> (64 - bits));
}

// Puts the frame's rule in the scratch, if its chunk is loaded.
PA_INLINE bool load_rule(struct scratch* scratch, __u64 frame) {
  struct cached_rule* cached = cache_slot(scratch, frame);
  if (!cached) return false;
  if (cached->frame != frame && !cache_rule(cached, frame)) return false;
  __builtin_memcpy(&scratch->rule, __builtin_assume_aligned(&cached->rule, 8),
                   sizeof(scratch->rule));
  return true;
}

PA_INLINE int step_to_caller(struct scratch* scratch) {
  struct pa_registers* registers = &scratch->sample.registers;
  if (!settings.frame_pointers_only)
    return pa_unwind_step(registers, (void*)scratch, &scratch->rule);

  if (scratch->rule.kind == PA_RULE_FIRST_FRAME) return PA_STEP_COMPLETE;
  const __u32 next = scratch->first_frame_pointer + scratch->sample.user_frame_count;
  if (next >= scratch->frame_pointer_count) return PA_STEP_CUT;
  registers->pc = scratch->frame_pointer_stack[next % 128];
  registers->interrupted = 0;
  return PA_STEP_CONTINUE;
}

PA_INLINE void push_frame(struct scratch* scratch, __u64 frame) {
  struct pa_sample* sample = &scratch->sample;
  scratch->stack_hash = pa_mix(scratch->stack_hash, frame);
  sample->frames[sample->stack.frame_count++ % PA_MAX_FRAMES] = frame;
}

PA_INLINE bool read_from_block(const struct scratch* scratch, __u64 address, __u64* word) {
  const __u64 offset = address - scratch->block_start;
  *word = scratch->block[offset / 8 % (STACK_BLOCK_BYTES / 8)];
  return is_aligned_and_in_block(scratch, offset);
}

// Does what walk_one_frame would, for as long as that takes no call: the frame is in the same
// mapping, its rule is cached and simple, and its words are in the block. It branches only to stop,
// which keeps the verifier quick.
VERIFIED_ALONE int walk_simple_frames(struct scratch* scratch) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  struct pa_registers* registers = &sample->registers;
  const struct mapping* mapping = &scratch->mappings[scratch->last_mapping % RECENT_MAPPINGS];
#pragma nounroll
  for (int i = 0; i < MAX_SIMPLE_FRAMES; i++) {
    const __u64 address = registers->pc - 1 - mapping->start;
    if (address >= mapping->end - mapping->start) break;
    const __u64 frame = pa_file_frame(mapping->file.id, address + mapping->file_offset);
    const struct cached_rule* cached = cache_slot(scratch, frame);
    if (!cached) break;
    __u64 base = cached->rule.cfa_base;
    PA_OPAQUE(base);
    base &= PA_REGISTERS - 1;
    if ((cached->frame ^ frame) | (~(cached->is_simple & registers->known >> base) & 1)) break;
    __u64 cfa = registers->values[base];
    if ((registers->spilled >> base & 1) && !read_from_block(scratch, cfa, &cfa)) break;
    cfa += cached->rule.cfa_offset;
    __u64 pc = 0;
    if (!read_from_block(scratch, cfa + pa_place_operand(cached->rule.return_address), &pc)) break;
    pc &= registers->address_mask;
    if (pc == 0 || cfa == registers->values[PA_REG_SP]) break;
    __u32 preserved = PA_CALLER_SAVED_REGISTERS;
#pragma unroll
    for (int index = 0; index < PA_TRACKED_REGISTERS; index++) {
      __u64* value = &registers->values[pa_tracked_register(index)];
      __u64 mask = -(__u64)(cached->rule.saved[index] & 1);
      PA_OPAQUE(mask);
      *value ^= (*value ^ (cfa + pa_place_operand(cached->rule.saved[index]))) & mask;
      preserved |= 1U << pa_tracked_register(index);
    }
    registers->known = (registers->known & preserved) | cached->saved_registers | 1U << PA_REG_SP;
    registers->spilled = (registers->spilled & preserved) | cached->saved_registers;
    registers->pc = pc;
    registers->values[PA_REG_SP] = cfa;
    sample->user_frame_count++;
    push_frame(scratch, frame);
  }
  return 0;
}

PA_INLINE bool may_walk_simple_frames(const struct pa_sample* sample,
                                      const struct mapping* mapping) {
  return !settings.frame_pointers_only &&
         sample->user_frame_count + MAX_SIMPLE_FRAMES < PA_MAX_USER_FRAMES &&
         !((mapping->kind ^ MAPPING_KNOWN_FILE) | mapping->file.has_jit_code |
           sample->return_probes.count | sample->interpreted.run_count |
           sample->has_looked_past_miss | sample->registers.interrupted |
           sample->registers.sp_is_a_guess);
}

static long push_interpreted_frame(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch) return 1;
  struct pa_interpreted_stack* stack = &scratch->sample.interpreted;
  push_frame(scratch, stack->frames[stack->frames_placed++ % PA_MAX_INTERPRETED_FRAMES]);
  return 0;
}

PA_INLINE void push_interpreted_frames(struct scratch* scratch, __u32 end) {
  const __u32 count = end - scratch->sample.interpreted.frames_placed;
  if (count - 1 < PA_MAX_INTERPRETED_FRAMES) loop(count, push_interpreted_frame, scratch);
}

// Pushes the interpreted frames that the native frame at that address executes, so that they appear
// as its callees.
VERIFIED_ALONE int place_interpreted_frames(struct scratch* scratch, __u64 address) {
  if (!scratch) return 0;
  struct pa_sample* sample = &scratch->sample;
  push_interpreted_frames(scratch, pa_take_interpreted_run(&sample->interpreted, address,
                                                           sample->registers.values[PA_REG_SP]));
  return 0;
}

static long look_for_return_address(__u32 words, struct scratch** context) {
  struct scratch* scratch = *context;
  return !scratch ||
         pa_find_rule_in_generated(&scratch->sample.interpreted, &scratch->sample.registers,
                                   (void*)scratch, words, &scratch->rule);
}

// Returns 0 unless the code is the interpreter's.
VERIFIED_ALONE __u64 step_in_interpreters_code(struct scratch* scratch) {
  if (!scratch || !scratch->sample.interpreted.generated_frame) return 0;
  loop(PA_MAX_PUSHED_WORDS, look_for_return_address, scratch);
  return scratch->rule.kind != PA_RULE_NONE ? scratch->sample.interpreted.generated_frame : 0;
}

PA_INLINE void note_miss(struct pa_sample* sample, const struct mapping* mapping, __u64 offset) {
  sample->missed_file = mapping->key;
  sample->missed_changed_ns = mapping->changed_ns;
  sample->missed_offset = offset;
}

PA_INLINE const struct mapping* mapping_of_next_frame(struct scratch* scratch) {
  const __u64 address = pa_frame_address(&scratch->sample.registers);
  const struct mapping* last = &scratch->mappings[scratch->last_mapping % RECENT_MAPPINGS];
  if ((address < last->start) | (address >= last->end))
    scratch->last_mapping = find_mapping(scratch, address);
  return &scratch->mappings[scratch->last_mapping % RECENT_MAPPINGS];
}

// Puts the process's JIT in the scratch. Returns false if the agent has yet to look for one.
VERIFIED_ALONE int find_jit(struct scratch* scratch) {
  if (!scratch || scratch->jit_was_sought) return true;
  scratch->jit.kind = 0;
  if (settings.frame_pointers_only || scratch->sample.leaf_only) return true;
  const __u64 image = scratch->sample.task.image;
  const struct pa_runtime_layout* jit = bpf_map_lookup_elem(&jits, &image);
  if (!jit) {
    const __u64 preloaded =
        pa_preloaded_process(scratch->sample.task.pid, scratch->sample.registers.initial_sp);
    jit = bpf_map_lookup_elem(&jits, &preloaded);
  }
  if (!jit) return false;
  COPY_STRUCT(scratch->jit, *jit);
  scratch->jit_was_sought = true;
  return true;
}

PA_INLINE void note_frame_past_miss(struct pa_sample* sample, __u64 frame) {
  if (sample->stack.frame_count + sample->words_past_miss + 2 >= PA_MAX_FRAMES) return;
  sample->frames[pa_words_before_copy(sample)] = sample->registers.values[PA_REG_SP];
  sample->words_past_miss++;
  sample->frames[pa_words_before_copy(sample)] = frame;
  sample->words_past_miss++;
}

// Returns whether to go on; if not, the scratch has the outcome.
VERIFIED_ALONE int walk_one_frame(struct scratch* scratch) {
  if (!scratch) return false;
  struct pa_sample* sample = &scratch->sample;
  __u64 address = pa_frame_address(&sample->registers);
  const struct mapping* mapping = mapping_of_next_frame(scratch);
  if (mapping->file.runtime_layout && !scratch->interpreter_was_read) {
    scratch->outcome = WALK_MET_INTERPRETER;
    return false;
  }
  // A return address in unmapped memory means that the walk went wrong. An unmapped leaf did run
  // there, so it goes to the agent, which may know what was mapped at the time.
  if (mapping->kind == MAPPING_NONE && sample->user_frame_count > 0) {
    cut_stack(sample, PA_CUT_UNMAPPED_CODE);
    return false;
  }

  // Shared memory has an inode.
  if (mapping->kind == MAPPING_ANONYMOUS && mapping->key.inode != 0 &&
      pa_move_to_stand_in(&sample->interpreted, &sample->registers))
    return true;

  const __u64 offset = address - mapping->start + mapping->file_offset;
  const bool may_be_jit = mapping->kind == MAPPING_ANONYMOUS || mapping->file.has_jit_code;
  const bool lacks_jit = may_be_jit && !find_jit(scratch);
  __u64 frame = 0;
  scratch->rule.kind = PA_RULE_NONE;
  if (mapping->kind == MAPPING_ANONYMOUS) frame = step_in_interpreters_code(scratch);
  if (frame != 0) {
    address = sample->interpreted.base + sample->interpreted.code.loop[0].start;
  } else if (may_be_jit && !lacks_jit) {
    frame = mapping->kind == MAPPING_ANONYMOUS ? step_in_generated_code(scratch, address)
                                               : step_in_binary_of_jit(scratch, address, offset);
  }
  if (frame == 0) {
    frame = pa_file_frame(mapping->file.id, offset);
    if (lacks_jit || mapping->kind != MAPPING_KNOWN_FILE ||
        (mapping->file.has_rules && !load_rule(scratch, frame))) {
      if (!sample->has_looked_past_miss) {
        note_miss(sample, mapping, offset);
        scratch->outcome = WALK_MISSED;
        return false;
      }
    }
  } else if (sample->has_looked_past_miss) {
    note_frame_past_miss(sample, frame);
  }
  frame = pa_frame_to_record(frame, &sample->registers, &scratch->rule);
  sample->user_frame_count++;
  const int step = sample->leaf_only ? PA_STEP_CUT : step_to_caller(scratch);
  if (sample->return_probes.count) undo_probe_of_return(scratch);
  if (sample->interpreted.run_count) place_interpreted_frames(scratch, address);
  if (!sample->has_looked_past_miss) push_frame(scratch, frame);
  if (step == PA_STEP_CONTINUE && sample->user_frame_count < PA_MAX_USER_FRAMES) {
    if (may_walk_simple_frames(sample, mapping)) walk_simple_frames(scratch);
    return true;
  }
  if (step == PA_STEP_COMPLETE ||
      pa_is_start_of_fiber(&sample->interpreted, sample->registers.pc)) {
    scratch->outcome = WALK_COMPLETE;
  } else {
    cut_stack(sample, step == PA_STEP_CONTINUE       ? PA_CUT_TOO_DEEP
                      : sample->leaf_only            ? PA_CUT_32_BIT
                      : settings.frame_pointers_only ? PA_CUT_FRAME_POINTERS
                                                     : pa_why_step_failed(&scratch->rule));
  }
  return false;
}

// Walks eight frames for each bpf_loop callback. With the kernel's mitigations for return
// speculation, a callback costs as much as walking a frame.
static long walk_frames(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  for (int i = 0; i < 8; i++) {
    if (!walk_one_frame(scratch)) return 1;
  }
  return 0;
}

// Turns the sample's precise address into a frame. Returns false if only the agent can.
VERIFIED_ALONE int find_precise_frame(struct scratch* scratch) {
  if (!scratch) return false;
  struct pa_sample* sample = &scratch->sample;
  const __u64 address = sample->precise_address;
  if (address != sample->registers.pc) {
    const struct mapping* mapping =
        &scratch->mappings[(__u32)find_mapping(scratch, address) % RECENT_MAPPINGS];
    const __u64 offset = address - mapping->start + mapping->file_offset;
    if (mapping->kind == MAPPING_KNOWN_FILE) {
      sample->precise_frame = pa_file_frame(mapping->file.id, offset);
    } else if (mapping->kind == MAPPING_ANONYMOUS && find_jit(scratch)) {
      sample->precise_frame = step_in_generated_code(scratch, address);
    } else {
      note_miss(sample, mapping, offset);
      return false;
    }
  }
  sample->precise_address = 0;
  return true;
}

// Reads the thread's interpreted frames, if there is code of an interpreter at the address.
VERIFIED_ALONE int read_interpreter_at(struct scratch* scratch, __u64 address) {
  if (!scratch || address == 0) return false;
  const struct mapping* mapping =
      &scratch->mappings[(__u32)find_mapping(scratch, address) % RECENT_MAPPINGS];
  const struct pa_runtime_layout* layout =
      array_entry(&runtime_layouts, mapping->file.runtime_layout);
  if (!mapping->file.runtime_layout || !layout) return false;
  COPY_STRUCT(scratch->runtime_layout, *layout);
  call_interpreter(scratch, mapping->start - mapping->file_offset);
  return true;
}

// A process may have an interpreter that no walk ever reaches. So its first stack that is cut goes
// to the agent, with nothing left to unwind, and the agent looks for one.
PA_INLINE bool is_first_cut(struct pa_sample* sample) {
  const __u64 id = ~sample->task.image;
  __u64* announced = announcement_slot(id);
  if (!announced || *announced == id) return false;
  *announced = id;
  sample->registers.pc = 0;
  sample->why_no_copy = sample->stack.cut;
  return true;
}

// Finds the JIT's frames beyond a miss, while its code is still there. Without a rule the walk
// follows the frame pointer, which both JITs keep in their own binaries.
PA_INLINE void look_past_miss(struct scratch* scratch) {
  struct pa_sample* sample = &scratch->sample;
  if (!find_jit(scratch) || !scratch->jit.kind || sample->interpreted.run_count) return;
  const __u32 user_frame_count = sample->user_frame_count;
  const __u32 cut = sample->stack.cut;
  COPY_STRUCT(scratch->registers_at_miss, sample->registers);
  sample->has_looked_past_miss = true;
  loop(PA_MAX_USER_FRAMES, walk_frames, scratch);
  COPY_STRUCT(sample->registers, scratch->registers_at_miss);
  sample->user_frame_count = user_frame_count;
  sample->stack.cut = cut;
}

// Goes on from the sample's registers.
PA_INLINE enum walk_outcome walk_user_stack(struct scratch* scratch) {
  struct pa_sample* sample = &scratch->sample;
  __u64* interpreter = array_entry(&interpreters, pa_interpreter_slot(sample->task.image));
  if (!interpreter) return WALK_CUT;
  begin_finding_mappings(scratch);
  scratch->block_bytes = 0;
  scratch->jit_was_sought = false;
  scratch->jit_search_steps = 0;
  scratch->outcome = WALK_CUT;
  // Its frames are read first, since the walk may begin in its generated code or stop short of it.
  scratch->interpreter_was_read =
      settings.frame_pointers_only ||
      read_interpreter_at(scratch, pa_interpreter_in_slot(*interpreter, sample->task.image));
  if (!(settings.unused_flags & PA_EVSEL_PRECISE) && sample->precise_address &&
      !find_precise_frame(scratch)) {
    scratch->outcome = WALK_MISSED;
  } else {
    loop(PA_MAX_USER_FRAMES, walk_frames, scratch);
  }
  if (scratch->outcome == WALK_MET_INTERPRETER) {
    const __u64 address = pa_frame_address(&sample->registers);
    *interpreter = pa_slot_for_interpreter(address, sample->task.image);
    read_interpreter_at(scratch, address);
    scratch->interpreter_was_read = true;
    scratch->outcome = WALK_CUT;
    loop(PA_MAX_USER_FRAMES, walk_frames, scratch);
  } else if (scratch->outcome == WALK_CUT && !scratch->interpreter_was_read &&
             is_first_cut(sample)) {
    return WALK_MISSED;
  }
  if (scratch->outcome != WALK_MISSED) return scratch->outcome;
  look_past_miss(scratch);
  return WALK_MISSED;
}

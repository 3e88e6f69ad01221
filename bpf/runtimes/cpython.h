// Reads the interrupted thread's frames from a CPython interpreter. The interpreter has a list of
// threads, and each thread a list of frames from the innermost outwards. A frame points to a code
// object, which BPF describes to the agent when it first meets it. It is called through dispatch.h,
// both in BPF and in the agent.
#pragma once

#include "agent/target/runtimes/cpython/shared.h"
#include "bpf/runtimes/interface.h"

struct python_reader {
  __u64 cursor;  // The next thread or frame.
  __u64 cframe;  // In 3.10 and 3.11, the _PyCFrame of the run that is being read.
};

PA_INLINE struct python_reader* python_reader_of(struct scratch* scratch) {
  return (void*)scratch->runtime_state;
}

PA_INLINE const struct pa_python_layout* python_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->runtime_layout.words;
}

#define MAX_PYTHON_THREADS 4096
#define MAX_PYTHON_DEPTH 2048  // Twice the usual recursion limit.
#define FIRST_OWNER_ON_C_STACK 3
#define PYTHON_REFERENCE_TAGS 3ULL

// Keeps the end of a long text, where a path has its file's name.
PA_INLINE bool copy_python_text(const struct pa_python_offsets* at, __u64 string,
                                struct pa_python_text* text) {
  if (!at->string_narrow_bit) return false;
  const __u64 bits = user_u32(string + at->string_state) / at->string_narrow_bit;
  const bool is_ascii = bits >> 4 & 1;
  text->character_bytes = bits & 7;
  const __u64 whole = user_word(string + at->object_length) * text->character_bytes;
  __u64 bytes = whole < sizeof(text->data) ? whole : sizeof(text->data);
  PA_OPAQUE(bytes);
  if (bytes > sizeof(text->data)) return false;
  text->bytes = bytes;
  const __u64 data = string + (is_ascii ? at->ascii_data : at->unicode_data);
  return bpf_probe_read_user(text->data, bytes, (void*)(data + whole - bytes)) == 0;
}

VERIFIED_ALONE int announce_python_code(struct scratch* scratch, __u64 code, __u64 id) {
  if (!scratch) return false;
  const struct pa_python_offsets* at = &python_layout_of(scratch)->at;
  struct pa_python_code* message = bpf_ringbuf_reserve(&messages, sizeof(*message), 0);
  if (!message) return false;
  message->kind = PA_KIND_cpython;
  message->id = id;
  message->version = at->version % PA_PYTHON_FREE_THREADED;
  message->first_line = user_word(code + at->code_first_line);
  const __u64 lines = user_word(code + at->code_lines);
  __u64 bytes = user_word(lines + at->object_length);
  if (bytes > sizeof(message->line_table)) bytes = sizeof(message->line_table);
  message->line_table_bytes = bytes;
  bpf_probe_read_user(message->line_table, bytes, (void*)(lines + at->bytes_data));
  if (!copy_python_text(at, user_word(code + at->code_name), &message->name) ||
      !copy_python_text(at, user_word(code + at->code_file), &message->file)) {
    bpf_ringbuf_discard(message, 0);
    return false;
  }
  bpf_ringbuf_submit(message, 0);
  return true;
}

VERIFIED_ALONE __u64 python_instruction(struct scratch* scratch, __u64 frame, __u64 code) {
  if (!scratch) return 0;
  const struct pa_python_offsets* at = &python_layout_of(scratch)->at;
  if (!at->code_instructions) {
    const __s32 last = user_u32(frame + at->frame_instruction);
    return last < 0 ? 0 : at->version < 310 ? last / 2U : (__u32)last;
  }
  // The array of copies begins with its length.
  const __u64 copy = at->code_copies ? user_u32(frame + at->frame_copy_index) : 0;
  const __u64 first = copy ? user_word(user_word(code + at->code_copies) + 8 + copy * 8)
                           : code + at->code_instructions;
  return (user_word(frame + at->frame_instruction) - first) / 2;
}

// Returns 0 for the frame that runs after a class's __init__, whose file is its name.
// A code object's address is used again once it is freed, so its content goes into its id.
PA_INLINE __u64 python_frame_word(struct scratch* scratch, __u64 frame) {
  const struct pa_python_offsets* at = &python_layout_of(scratch)->at;
  const __u64 code = user_word(frame + at->frame_code) & ~PYTHON_REFERENCE_TAGS;
  const __u64 name = user_word(code + at->code_name);
  if (name == user_word(code + at->code_file)) return 0;
  __u64 id = pa_mix(pa_mix(settings.hash_seed, scratch->sample.task.image), code);
  id = pa_mix(pa_mix(id, name), user_word(name + at->string_hash));
  id = pa_mix(pa_mix(id, user_word(code + at->code_file)), user_word(code + at->code_lines));
  id = pa_mix(id, (__u32)user_word(code + at->code_first_line)) & PA_PYTHON_CODE_MASK;
  __u64* announced = announcement_slot(id);
  if (announced && *announced != id && announce_python_code(scratch, code, id)) *announced = id;
  const __u64 instruction = python_instruction(scratch, frame, code);
  return pa_frame(PA_KIND_cpython, id) |
         (instruction < PA_PYTHON_INSTRUCTION_MASK ? instruction : PA_PYTHON_INSTRUCTION_MASK);
}

// Returns whether there is another frame.
VERIFIED_ALONE int read_python_frame(struct scratch* scratch) {
  if (!scratch) return false;
  const struct pa_python_offsets* at = &python_layout_of(scratch)->at;
  struct pa_interpreted_stack* stack = &scratch->sample.interpreted;
  const __u64 frame = python_reader_of(scratch)->cursor;
  if (!frame || stack->run_count >= PA_MAX_INTERPRETED_RUNS) return false;
  python_reader_of(scratch)->cursor = user_word(frame + at->frame_previous);
  if (at->version >= 312 && user_byte(frame + at->frame_owner) >= FIRST_OWNER_ON_C_STACK) {
    end_interpreted_run(stack, frame);
    return true;
  }
  // Past the limit the walk goes on, because a run is only placed once its end is known.
  const __u64 word =
      has_room_for_interpreted_frame(&scratch->sample) ? python_frame_word(scratch, frame) : 0;
  if (word) add_interpreted_frame(stack, word);
  // Before 3.11 each frame has a call of the loop to itself.
  if (at->version < 311 || (at->frame_is_entry && user_byte(frame + at->frame_is_entry))) {
    end_interpreted_run(stack, python_reader_of(scratch)->cframe);
    python_reader_of(scratch)->cframe =
        user_word(python_reader_of(scratch)->cframe + at->cframe_previous);
  }
  return true;
}

static long read_python_frames(__u32 index, struct scratch** context) {
  return !read_python_frame(*context);
}

// pthread_self() is the thread pointer on x86-64, and a little below it on arm64.
static long find_python_thread(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch || !python_reader_of(scratch)->cursor) return 1;
  const struct pa_python_offsets* at = &python_layout_of(scratch)->at;
  if (thread_pointer() - user_word(python_reader_of(scratch)->cursor + at->thread_id) < 4096)
    return 1;
  const __u64 next = user_word(python_reader_of(scratch)->cursor + at->thread_next);
  python_reader_of(scratch)->cursor = index + 1 < MAX_PYTHON_THREADS ? next : 0;
  return 0;
}

PA_INLINE void cpython_read_frames(struct scratch* scratch, __u64 base) {
  const struct pa_python_offsets* at = &python_layout_of(scratch)->at;
  struct python_reader* reader = python_reader_of(scratch);
  const __u64 interpreter =
      user_word(base + python_layout_of(scratch)->runtime + at->runtime_interpreter);
  reader->cursor = user_word(interpreter + at->interpreter_threads);
  loop(MAX_PYTHON_THREADS, find_python_thread, scratch);
  if (!reader->cursor) return;
  reader->cframe = at->thread_cframe ? user_word(reader->cursor + at->thread_cframe) : 0;
  reader->cursor = user_word(at->thread_frame ? reader->cursor + at->thread_frame
                                              : reader->cframe + at->cframe_frame);
  describe_interpreter(&scratch->sample.interpreted, base, &python_layout_of(scratch)->code);
  loop(MAX_PYTHON_DEPTH, read_python_frames, scratch);
  if (reader->cursor) cut_stack(&scratch->sample, PA_CUT_TOO_DEEP);
}

// Reads the interrupted thread's frames from a CPython interpreter. The interpreter has a list of
// threads, and each thread a list of frames from the innermost outwards. A frame points to a code
// object, which BPF describes to the agent when it first meets it.
#pragma once

#include "agent/runtimes/cpython/shared.h"
#include "bpf/runtimes/interface.h"

struct python_reader {
  __u64 cursor;  // The next thread or frame.
  __u64 cframe;  // In 3.11, the _PyCFrame of the run that is being read.
};

PA_INLINE struct python_reader* python_reader_of(struct scratch* scratch) {
  return (void*)scratch->runtime_state;
}

PA_INLINE const struct pa_python_layout* python_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->runtime_layout.words;
}

#define MAX_PYTHON_THREADS 4096
#define MAX_PYTHON_DEPTH 2048  // Twice the usual recursion limit.
#define FRAME_OWNED_BY_CSTACK 3
#define OBJECT_LENGTH 16  // In str and bytes objects of every version.
#define STRING_HASH 24
#define STRING_STATE 32
#define BYTES_DATA 32

// Keeps the end of a long text, where a path has its file's name.
PA_INLINE bool copy_python_text(const struct pa_python_layout* layout, __u64 string,
                                struct pa_python_text* text) {
  const __u64 bits = user_word(string + STRING_STATE);
  const bool is_ascii = bits >> 6 & 1;
  text->character_bytes = bits >> 2 & 7;
  const __u64 whole = user_word(string + OBJECT_LENGTH) * text->character_bytes;
  __u64 bytes = whole < sizeof(text->data) ? whole : sizeof(text->data);
  PA_OPAQUE(bytes);
  if (bytes > sizeof(text->data)) return false;
  text->bytes = bytes;
  const __u64 data = string + (is_ascii ? layout->ascii_data : layout->unicode_data);
  return bpf_probe_read_user(text->data, bytes, (void*)(data + whole - bytes)) == 0;
}

VERIFIED_ALONE int announce_python_code(struct scratch* scratch, __u64 code, __u64 id) {
  if (!scratch) return false;
  const struct pa_python_layout* layout = python_layout_of(scratch);
  struct pa_python_code* message = bpf_ringbuf_reserve(&messages, sizeof(*message), 0);
  if (!message) return false;
  message->kind = PA_KIND_cpython;
  message->id = id;
  message->first_line = user_word(code + layout->code_first_line);
  const __u64 lines = user_word(code + layout->code_lines);
  __u64 bytes = user_word(lines + OBJECT_LENGTH);
  if (bytes > sizeof(message->line_table)) bytes = sizeof(message->line_table);
  message->line_table_bytes = bytes;
  bpf_probe_read_user(message->line_table, bytes, (void*)(lines + BYTES_DATA));
  if (!copy_python_text(layout, user_word(code + layout->code_name), &message->name) ||
      !copy_python_text(layout, user_word(code + layout->code_file), &message->file)) {
    bpf_ringbuf_discard(message, 0);
    return false;
  }
  bpf_ringbuf_submit(message, 0);
  return true;
}

// A code object's address is used again once it is freed, so its content goes into its id.
PA_INLINE __u64 python_frame_word(struct scratch* scratch, __u64 frame) {
  const struct pa_python_layout* layout = python_layout_of(scratch);
  const __u64 code = user_word(frame + layout->frame_code);
  const __u64 name = user_word(code + layout->code_name);
  __u64 id = pa_mix(pa_mix(settings.hash_seed, scratch->sample.task.image), code);
  id = pa_mix(pa_mix(id, name), user_word(name + STRING_HASH));
  id =
      pa_mix(pa_mix(id, user_word(code + layout->code_file)), user_word(code + layout->code_lines));
  id = pa_mix(id, (__u32)user_word(code + layout->code_first_line)) & PA_PYTHON_CODE_MASK;
  __u64* announced = announcement_slot(id);
  if (announced && *announced != id && announce_python_code(scratch, code, id)) *announced = id;
  const __u64 instruction =
      (user_word(frame + layout->frame_instruction) - code - layout->code_instructions) / 2;
  return pa_frame(PA_KIND_cpython, id) |
         (instruction < PA_PYTHON_INSTRUCTION_MASK ? instruction : PA_PYTHON_INSTRUCTION_MASK);
}

// Returns whether there is another frame.
VERIFIED_ALONE int read_python_frame(struct scratch* scratch) {
  if (!scratch) return false;
  const struct pa_python_layout* layout = python_layout_of(scratch);
  struct pa_interpreted_stack* stack = &scratch->sample.interpreted;
  const __u64 frame = python_reader_of(scratch)->cursor;
  if (!frame || stack->run_count >= PA_MAX_INTERPRETED_RUNS) return false;
  python_reader_of(scratch)->cursor = user_word(frame + layout->frame_previous);
  if (!layout->frame_is_entry &&
      (__u8)user_word(frame + layout->frame_owner) == FRAME_OWNED_BY_CSTACK) {
    end_interpreted_run(stack, frame);
    return true;
  }
  // Past the limit the walk goes on, because a run is only placed once its end is known.
  if (has_room_for_interpreted_frame(&scratch->sample))
    add_interpreted_frame(stack, python_frame_word(scratch, frame));
  if (layout->frame_is_entry && (__u8)user_word(frame + layout->frame_is_entry)) {
    end_interpreted_run(stack, python_reader_of(scratch)->cframe);
    python_reader_of(scratch)->cframe =
        user_word(python_reader_of(scratch)->cframe + layout->cframe_previous);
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
  const struct pa_python_layout* layout = python_layout_of(scratch);
  if (thread_pointer() - user_word(python_reader_of(scratch)->cursor + layout->thread_id) < 4096)
    return 1;
  const __u64 next = user_word(python_reader_of(scratch)->cursor + layout->thread_next);
  python_reader_of(scratch)->cursor = index + 1 < MAX_PYTHON_THREADS ? next : 0;
  return 0;
}

PA_INLINE void cpython_read_frames(struct scratch* scratch, __u64 base) {
  const struct pa_python_layout* layout = python_layout_of(scratch);
  struct python_reader* reader = python_reader_of(scratch);
  const __u64 interpreter = user_word(base + layout->runtime + layout->runtime_interpreter);
  reader->cursor = user_word(interpreter + layout->interpreter_threads);
  loop(MAX_PYTHON_THREADS, find_python_thread, scratch);
  if (!reader->cursor) return;
  const __u64 top = user_word(reader->cursor + layout->thread_frame);
  reader->cframe = top;
  reader->cursor = layout->has_cframe ? user_word(top + layout->cframe_frame) : top;
  loop(MAX_PYTHON_DEPTH, read_python_frames, scratch);
  if (reader->cursor) cut_stack(&scratch->sample, PA_CUT_TOO_DEEP);
}

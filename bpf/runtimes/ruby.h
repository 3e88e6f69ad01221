// Reads the interrupted thread's frames from CRuby. Each thread or fiber has a stack of its own,
// whose control frames grow down from its end. Code that YJIT generates keeps those frames too.
#pragma once

#include "agent/target/runtimes/ruby/shared.h"
#include "bpf/runtimes/notices.h"

#define MAX_RUBY_THREAD_LOCALS 32
#define MAX_RUBY_DEPTH 4096
// The flags that a frame's environment begins with.
#define RUBY_FRAME_TYPE 0x7fff0001
#define RUBY_FRAME_OF_C_FUNCTION 0x55550001
#define RUBY_FRAME_OF_FILE 0x44440001
#define RUBY_FRAME_OF_EVAL 0x77770001
#define RUBY_FRAME_FINISHES_RUN 0x20
#define RUBY_FRAME_IS_C 0x80
#define RUBY_SLOT_OF_METHOD 16  // Below them.

struct ruby_reader {
  __u64 frame;
  __u64 end;
};

PA_INLINE const struct pa_ruby_layout* ruby_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->runtime_layout.words;
}

// The last eight bytes of a string, or of an array's first string; 0 if it is shorter.
PA_INLINE __u64 end_of_ruby_path(const struct pa_ruby_offsets* at, __u64 path) {
  __u64 flags = user_word(path);
  if ((flags & PA_RUBY_TYPE_MASK) == PA_RUBY_ARRAY) {
    path = user_word(flags & PA_RUBY_EMBEDDING_FLAG ? path + at->array_embedded
                                                    : user_word(path + at->array_pointer));
    flags = user_word(path);
  }
  const bool is_embedded = !(flags & PA_RUBY_EMBEDDING_FLAG);
  const __u64 length =
      is_embedded && at->string_embedded == 16 ? flags >> 14 & 31 : user_word(path + 16);
  const __u64 text =
      is_embedded ? path + at->string_embedded : user_word(path + at->string_pointer);
  return length >= 8 ? user_word(text + length - 8) : 0;
}

VERIFIED_ALONE __u64 ruby_sequence_frame(struct scratch* scratch, __u64 body, __u64 pc,
                                         __u64 frame_type) {
  if (!scratch) return 0;
  const struct pa_ruby_offsets* at = &ruby_layout_of(scratch)->at;
  const __u64 label = user_word(body + at->body_label);
  const bool is_file = frame_type == RUBY_FRAME_OF_FILE || frame_type == RUBY_FRAME_OF_EVAL;
  __u64 path = user_word(body + at->body_path);
  if (is_file) path = end_of_ruby_path(at, path);
  scratch->code.type = is_file ? PA_RUBY_FILE : PA_RUBY_SEQUENCE;
  scratch->code.address = body;
  scratch->code.identity[0] = user_word(label + 16);
  scratch->code.identity[1] = user_word(label + 24);
  const __u64 instructions = user_word(body + at->body_instructions);
  scratch->code.identity[2] = pa_ruby_hash_of_body(
      user_u32(body + at->body_first_line), user_u32(body + at->body_size), instructions, path);
  return frame_in_code(scratch, PA_KIND_ruby, (pc - instructions) / 8);
}

VERIFIED_ALONE __u64 ruby_other_frame(struct scratch* scratch, __u64 type, __u64 id) {
  if (!scratch) return 0;
  __builtin_memset(&scratch->code, 0, sizeof(scratch->code));
  scratch->code.type = type;
  scratch->code.address = scratch->sample.interpreted.base + ruby_layout_of(scratch)->symbols;
  scratch->code.identity[0] = id;
  return frame_in_code(scratch, PA_KIND_ruby, 0);
}

// Returns whether there is another frame.
VERIFIED_ALONE int read_ruby_frame(struct scratch* scratch) {
  if (!scratch) return false;
  const struct pa_ruby_offsets* at = &ruby_layout_of(scratch)->at;
  struct ruby_reader* reader = (void*)scratch->runtime_state;
  struct pa_interpreted_stack* stack = &scratch->sample.interpreted;
  const __u64 frame = reader->frame;
  if (frame >= reader->end || !has_room_for_interpreted_frame(&scratch->sample)) return false;
  reader->frame += at->frame_bytes;
  const __u64 environment = user_word(frame + at->frame_environment);
  const __u64 flags = user_word(environment);
  if ((flags & RUBY_FRAME_TYPE) == RUBY_FRAME_OF_C_FUNCTION) {
    const __u64 definition =
        user_word(user_word(environment - RUBY_SLOT_OF_METHOD) + at->entry_definition);
    add_interpreted_frame(stack, ruby_other_frame(scratch, PA_RUBY_C_FUNCTION,
                                                  user_word(definition + at->definition_id)));
    return true;
  }
  // The frame at the bottom of the stack runs nothing.
  const __u64 pc = user_word(frame + at->frame_pc);
  if (flags & RUBY_FRAME_IS_C || pc == 0 || reader->frame >= reader->end) return true;
  const __u64 body = user_word(user_word(frame + at->frame_iseq) + at->iseq_body);
  if (body)
    add_interpreted_frame(stack, ruby_sequence_frame(scratch, body, pc, flags & RUBY_FRAME_TYPE));
  if (flags & RUBY_FRAME_FINISHES_RUN) end_interpreted_run(stack, 0);
  return true;
}

static long read_ruby_frames(__u32 index, struct scratch** context) {
  return !read_ruby_frame(*context);
}

// A stripped library does not say which of its thread-local variables has the context. It is the
// one that points to a stack, and to a frame a whole number of frames from that stack's end.
static long find_ruby_context(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch) return 1;
  const struct pa_ruby_layout* layout = ruby_layout_of(scratch);
  struct ruby_reader* reader = (void*)scratch->runtime_state;
  if (index * 8 >= layout->locals.bytes) return 1;
  const __u64 candidate = user_word(reader->frame + index * 8ULL);
  if (candidate < PA_COPY_PAGE_BYTES) return 0;
  const __u64 start = user_word(candidate + layout->at.context_stack);
  const __u64 bytes = user_word(candidate + layout->at.context_stack_words) * 8;
  const __u64 frame = user_word(candidate + layout->at.context_frame);
  if (bytes >> 32 || frame - start >= bytes || !layout->at.frame_bytes ||
      (start + bytes - frame) % layout->at.frame_bytes != 0)
    return 0;
  reader->frame = frame;
  reader->end = start + bytes;
  return 1;
}

PA_INLINE void ruby_read_frames(struct scratch* scratch, __u64 base) {
  const struct pa_ruby_layout* layout = ruby_layout_of(scratch);
  struct ruby_reader* reader = (void*)scratch->runtime_state;
  reader->frame = find_thread_locals(&layout->locals, base);
  reader->end = 0;
  loop(MAX_RUBY_THREAD_LOCALS, find_ruby_context, scratch);
  if (!reader->end) return;
  describe_interpreter(&scratch->sample.interpreted, base, &layout->code);
  scratch->sample.interpreted.generated_frame =
      ruby_other_frame(scratch, PA_RUBY_GENERATED_CODE, 0);
  loop(MAX_RUBY_DEPTH, read_ruby_frames, scratch);
  if (reader->frame < reader->end) cut_interpreted_frames(&scratch->sample);
}

// Reads the frames of PHP's Zend engine, which are a list from the innermost outwards. Without
// opcache a function lasts for one request, so its names are copied when it is first seen.
#pragma once

#include "agent/target/runtimes/php/shared.h"
#include "bpf/runtimes/notices.h"

#define MAX_PHP_DEPTH 1024
#define PHP_INTERNAL_FUNCTION 1
#define PHP_OPLINE_REGISTER 15  // On x86-64 the loop keeps the current opline in r15.

PA_INLINE const struct pa_php_layout* php_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->runtime_layout.words;
}

// A name is interned, so it has its hash. Where it has none, its address and length stand in.
VERIFIED_ALONE __u64 php_string_id(struct scratch* scratch, __u64 string) {
  if (!scratch || !string) return 0;
  const struct pa_php_offsets* at = &php_layout_of(scratch)->at;
  const __u64 hash = user_word(string + at->string_hash);
  return hash ? hash : pa_mix(string, user_word(string + at->string_length));
}

PA_INLINE void set_php_name(struct scratch* scratch, enum pa_name_part part, __u64 string) {
  const struct pa_php_offsets* at = &php_layout_of(scratch)->at;
  set_name(scratch, part, string ? string + at->string_data : 0,
           user_word(string + at->string_length));
}

// The frame has the opline as of the last call. The innermost one has moved on since.
VERIFIED_ALONE __u64 php_line(struct scratch* scratch, __u64 frame, __u64 function) {
  if (!scratch) return 0;
  const struct pa_php_offsets* at = &php_layout_of(scratch)->at;
  const __u64 first = user_word(function + at->function_oplines);
  const __u64 bytes = (__u64)user_u32(function + at->function_opline_count) * at->opline_bytes;
  __u64 opline = scratch->sample.interpreted.frame_count == 0
                     ? register_of(&scratch->sample.registers, PHP_OPLINE_REGISTER)
                     : 0;
  if (opline - first >= bytes) opline = user_word(frame + at->frame_opline);
  return opline - first < bytes ? user_u32(opline + at->opline_line) : 0;
}

VERIFIED_ALONE __u64 php_frame(struct scratch* scratch, __u64 frame, __u64 function, int is_user) {
  if (!scratch) return 0;
  const struct pa_php_offsets* at = &php_layout_of(scratch)->at;
  const __u64 name = user_word(function + at->function_name);
  const __u64 class = name ? user_word(function + at->function_class) : 0;
  const __u64 class_name = class ? user_word(class + at->class_name) : 0;
  const __u64 file = is_user ? user_word(function + at->function_file) : 0;
  scratch->code.type = 0;
  scratch->code.address = is_user ? user_u32(function + at->function_first_line) : 0;
  scratch->code.identity[0] = php_string_id(scratch, name);
  scratch->code.identity[1] = php_string_id(scratch, class_name);
  scratch->code.identity[2] = php_string_id(scratch, file);
  if (is_new_function(scratch)) {
    set_php_name(scratch, PA_NAME_OF_OWNER, class_name);
    set_php_name(scratch, PA_NAME_OF_FUNCTION, name);
    set_php_name(scratch, PA_NAME_OF_FILE, file);
    announce_function(scratch, PA_KIND_php, scratch->code.address);
  }
  return frame_at_position(PA_KIND_php, id_of_code(scratch),
                           is_user ? php_line(scratch, frame, function) : 0);
}

static long read_php_frame(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  if (!scratch) return 1;
  const struct pa_php_offsets* at = &php_layout_of(scratch)->at;
  struct pa_interpreted_stack* stack = &scratch->sample.interpreted;
  const __u64 frame = scratch->runtime_state[0];
  if (!frame || !has_room_for_interpreted_frame(&scratch->sample)) return 1;
  scratch->runtime_state[0] = user_word(frame + at->frame_previous);
  // The engine makes some frames with no function, or with one that has no name.
  const __u64 function = user_word(frame + at->frame_function);
  const __u8 type = user_byte(function);
  const bool is_user = type != PHP_INTERNAL_FUNCTION;
  if (type == 0 || (!is_user && !user_word(function + at->function_name))) return 0;
  add_interpreted_frame(stack, php_frame(scratch, frame, function, is_user));
  if (is_user && user_u32(frame + at->frame_flags) & at->entry_flag) end_interpreted_run(stack, 0);
  return 0;
}

PA_INLINE void php_read_frames(struct scratch* scratch, __u64 base) {
  const struct pa_php_layout* layout = php_layout_of(scratch);
  scratch->runtime_state[0] = user_word(base + layout->globals + layout->at.globals_frame);
  describe_interpreter(&scratch->sample.interpreted, base, &layout->code);
  scratch->sample.interpreted.generated_frame = PA_PHP_FRAME_OF_PCRE;
  loop(MAX_PHP_DEPTH, read_php_frame, scratch);
  if (scratch->runtime_state[0]) cut_interpreted_frames(&scratch->sample);
}

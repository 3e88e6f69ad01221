// Reads the frames of Perl. The interpreter has a list of stacks, and each stack an array of
// contexts: subs, evals and loops. A context remembers the statement that entered it. Many scripts
// end within milliseconds, so a sub's names are copied when it is first seen.
#pragma once

#include "agent/target/runtimes/perl/shared.h"
#include "bpf/runtimes/notices.h"

#define MAX_PERL_CONTEXTS 4096
#define MAX_PERL_PATH_WORDS 64
#define PERL_CONTEXT_TYPE 0xf
#define PERL_EVAL_OF_BLOCK 0xc0  // The flags of `eval {}` and of `try {}`.
#define PERL_CONTEXT_OF_BLOCK 0  // One that C calls, as sort does.

struct perl_reader {
  __u64 stack;
  __s64 index;      // Of the next context.
  __u64 statement;  // Where the frame that comes next is.
};

PA_INLINE const struct pa_perl_layout* perl_layout_of(const struct scratch* scratch) {
  return (const void*)scratch->runtime_layout.words;
}

// Sets the file's name to a terminated string, and returns a hash of that.
VERIFIED_ALONE __u64 set_perl_file(struct scratch* scratch, __u64 path) {
  if (!scratch) return 0;
  __u64 hash = 0;
  __u64 bytes = 0;
  for (int index = 0; index < MAX_PERL_PATH_WORDS; index++) {
    const __u64 word = user_word(path + bytes);
    const __u64 zeroes = (word - 0x0101010101010101ULL) & ~word & 0x8080808080808080ULL;
    // This has the bytes before the first zero, and the multiplication counts them.
    const __u64 kept = ((zeroes & -zeroes) >> 7) - 1;
    hash = pa_mix(hash, word & kept);
    bytes += (kept & 0x0101010101010101ULL) * 0x0101010101010101ULL >> 56;
    if (zeroes) break;
  }
  set_name(scratch, PA_NAME_OF_FILE, path, bytes);
  return hash;
}

PA_INLINE void set_perl_name(struct scratch* scratch, enum pa_name_part part, __u64 key) {
  const struct pa_perl_offsets* at = &perl_layout_of(scratch)->at;
  set_name(scratch, part, key ? key + at->key_data : 0, user_u32(key + at->key_length));
}

PA_INLINE __u64 perl_frame_at_statement(struct scratch* scratch) {
  const struct perl_reader* reader = (void*)scratch->runtime_state;
  return frame_at_position(
      PA_KIND_perl, id_of_code(scratch),
      user_u32(reader->statement + perl_layout_of(scratch)->at.statement_line));
}

VERIFIED_ALONE __u64 perl_sub_frame(struct scratch* scratch, __u64 sub) {
  if (!scratch) return 0;
  const struct pa_perl_offsets* at = &perl_layout_of(scratch)->at;
  __u64 name = user_word(sub + at->sub_glob);
  __u64 package = sub + at->sub_package;
  if (!(user_u32(sub + at->sub_flags) & at->has_own_name)) {
    const __u64 glob = user_word(name);
    name = user_word(glob + at->glob_name);
    package = glob + at->glob_package;
  }
  package = user_word(user_word(package));
  // A package with several names has an array of them.
  __u64 package_name = user_word(package + at->package_name);
  if (user_u32(package + at->package_name_count)) package_name = user_word(package_name);
  // A key begins with its hash and its length. The closures of one sub share their first op.
  scratch->code.type = 1;
  scratch->code.address = user_word(sub + at->sub_start);
  scratch->code.identity[0] = user_word(name);
  scratch->code.identity[1] = user_word(package_name);
  scratch->code.identity[2] = 0;
  if (is_new_function(scratch)) {
    set_perl_name(scratch, PA_NAME_OF_OWNER, package_name);
    set_perl_name(scratch, PA_NAME_OF_FUNCTION, name);
    set_perl_file(scratch, user_word(sub + at->sub_file));
    announce_function(scratch, PA_KIND_perl, 0);
  }
  return perl_frame_at_statement(scratch);
}

// For code outside any sub.
VERIFIED_ALONE __u64 perl_file_frame(struct scratch* scratch) {
  if (!scratch) return 0;
  const struct pa_perl_layout* layout = perl_layout_of(scratch);
  const struct perl_reader* reader = (void*)scratch->runtime_state;
  __u64 path = user_word(reader->statement + layout->at.statement_file);
  // Without threads, that is a glob whose name is `_<` and the path.
  if (layout->locals.kind == PA_LOCALS_NONE)
    path = user_word(user_word(path) + layout->at.glob_name) + layout->at.key_data + 2;
  __builtin_memset(&scratch->code, 0, sizeof(scratch->code));
  scratch->code.address = set_perl_file(scratch, path);
  if (is_new_function(scratch)) {
    set_name(scratch, PA_NAME_OF_OWNER, 0, 0);
    set_name(scratch, PA_NAME_OF_FUNCTION, 0, 0);
    announce_function(scratch, PA_KIND_perl, 0);
  }
  return perl_frame_at_statement(scratch);
}

PA_INLINE void enter_perl_stack(struct scratch* scratch, __u64 stack) {
  struct perl_reader* reader = (void*)scratch->runtime_state;
  reader->stack = stack;
  reader->index = (__s32)user_u32(stack + perl_layout_of(scratch)->at.stack_top);
}

// Returns whether there is another context.
VERIFIED_ALONE int read_perl_context(struct scratch* scratch) {
  if (!scratch) return false;
  const struct pa_perl_offsets* at = &perl_layout_of(scratch)->at;
  struct perl_reader* reader = (void*)scratch->runtime_state;
  struct pa_interpreted_stack* frames = &scratch->sample.interpreted;
  if (!reader->stack || !has_room_for_interpreted_frame(&scratch->sample)) return false;
  if (reader->index < 0) {
    enter_perl_stack(scratch, user_word(reader->stack + at->stack_previous));
    return true;
  }
  const __u64 context =
      user_word(reader->stack + at->stack_contexts) + reader->index-- * at->context_bytes;
  const __u8 type = user_byte(context) & PERL_CONTEXT_TYPE;
  if (type == at->type_sub) {
    add_interpreted_frame(frames,
                          perl_sub_frame(scratch, user_word(user_word(context + at->context_sub))));
  } else if (type == at->type_format ||
             (type == at->type_eval && !(user_byte(context) & PERL_EVAL_OF_BLOCK) &&
              (user_word(context + at->context_required) ||
               user_word(context + at->context_text)))) {
    add_interpreted_frame(frames, perl_file_frame(scratch));
  } else {
    // A block is part of the sub around it, so its own call of the loop has no frame.
    if (type == PERL_CONTEXT_OF_BLOCK) end_interpreted_run(frames, 0);
    return true;
  }
  reader->statement = user_word(context + at->context_statement);
  // With no op to return to, it was called from C.
  if (!user_word(context + at->context_return)) end_interpreted_run(frames, 0);
  return true;
}

static long read_perl_contexts(__u32 index, struct scratch** context) {
  return !read_perl_context(*context);
}

PA_INLINE void perl_read_frames(struct scratch* scratch, __u64 base) {
  const struct pa_perl_layout* layout = perl_layout_of(scratch);
  struct perl_reader* reader = (void*)scratch->runtime_state;
  struct pa_interpreted_stack* frames = &scratch->sample.interpreted;
  __u64 statement = base + layout->statement;
  __u64 stack = base + layout->stack;
  if (layout->locals.kind != PA_LOCALS_NONE) {
    const __u64 interpreter =
        user_word(find_thread_locals(&layout->locals, base) + layout->interpreter);
    statement = interpreter + layout->at.interpreter_statement;
    stack = interpreter + layout->at.interpreter_stack;
  }
  reader->statement = user_word(statement);
  enter_perl_stack(scratch, user_word(stack));
  if (!reader->stack) return;
  describe_interpreter(frames, base, &layout->code);
  loop(MAX_PERL_CONTEXTS, read_perl_contexts, scratch);
  if (reader->stack || !has_room_for_interpreted_frame(&scratch->sample)) {
    cut_interpreted_frames(&scratch->sample);
  } else {
    // While the main program is compiled, and in other threads, no call of the loop runs it.
    add_interpreted_frame(frames, perl_file_frame(scratch));
    end_optional_interpreted_run(frames);
  }
}

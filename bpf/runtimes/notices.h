// The two ways in which a runtime's BPF half makes a frame and tells the agent what to call it.
// Each tells it once for each piece of code.
#pragma once

#include "bpf/runtimes/interface.h"
#include "pmuagent/code_notices.h"

PA_INLINE __u64 id_of_code(const struct scratch* scratch) {
  const struct pa_code* code = &scratch->code;
  __u64 id = pa_mix(settings.hash_seed, scratch->sample.task.image);
  id = pa_mix(pa_mix(id, code->address), code->type);
  id = pa_mix(pa_mix(pa_mix(id, code->identity[0]), code->identity[1]), code->identity[2]);
  return id & PA_CODE_ID_MASK;
}

PA_INLINE __u64 frame_at_position(__u64 kind, __u64 id, __u64 position) {
  return pa_frame(kind, id) | (position < PA_POSITION_MASK ? position : PA_POSITION_MASK);
}

// The frame at a position in `scratch->code`. The agent will read its names from the process.
VERIFIED_ALONE __u64 frame_in_code(struct scratch* scratch, __u64 kind, __u64 position) {
  if (!scratch) return 0;
  const __u64 id = id_of_code(scratch);
  __u64* announced = announcement_slot(id);
  if (announced && *announced != id) {
    struct pa_code_notice* notice = bpf_ringbuf_reserve(&messages, sizeof(*notice), 0);
    if (notice) {
      notice->kind = kind;
      notice->id = id;
      notice->image = scratch->sample.task.image;
      notice->pid = scratch->sample.task.pid;
      notice->code = scratch->code;
      notice->layout =
          *(kind == scratch->runtime_layout.kind ? &scratch->runtime_layout : &scratch->jit);
      bpf_ringbuf_submit(notice, 0);
      *announced = id;
    }
  }
  return frame_at_position(kind, id, position);
}

PA_INLINE void set_name(struct scratch* scratch, enum pa_name_part part, __u64 address,
                        __u64 bytes) {
  scratch->names[part].address = address;
  scratch->names[part].bytes = address ? bytes : 0;
}

// Keeps the end of a long text, where a path has its file's name.
PA_INLINE void copy_name(const struct pa_text_place* place, struct pa_name* name) {
  __u64 bytes = place->bytes < sizeof(name->text) ? place->bytes : sizeof(name->text);
  PA_OPAQUE(bytes);
  name->bytes = 0;
  if (bytes <= sizeof(name->text) &&
      bpf_probe_read_user(name->text, bytes, (void*)(place->address + place->bytes - bytes)) == 0)
    name->bytes = bytes;
}

// Whether the agent has yet to get the names of `scratch->code`.
PA_INLINE bool is_new_function(const struct scratch* scratch) {
  const __u64 id = id_of_code(scratch);
  const __u64* announced = announcement_slot(id);
  return announced && *announced != id;
}

// Sends a copy of `scratch->names`, for code that may be gone before the agent could read them.
VERIFIED_ALONE int announce_function(struct scratch* scratch, __u64 kind, __u32 start_line) {
  if (!scratch) return 0;
  const __u64 id = id_of_code(scratch);
  __u64* announced = announcement_slot(id);
  struct pa_function_notice* notice =
      announced ? bpf_ringbuf_reserve(&messages, sizeof(*notice), 0) : NULL;
  if (!notice) return 0;
  notice->kind = kind;
  notice->id = id;
  notice->image = scratch->sample.task.image;
  notice->start_line = start_line;
  for (int part = 0; part < PA_NAME_PARTS; part++)
    copy_name(&scratch->names[part], &notice->names[part]);
  bpf_ringbuf_submit(notice, 0);
  *announced = id;
  return 0;
}

// How a runtime's BPF half tells the agent of some code: it asks it to read the names from the
// target, or it sends them. The frames of such code hold its id above a position in it.
#pragma once

#include "pmuagent/frames.h"

#define PA_POSITION_BITS 22
#define PA_POSITION_MASK ((1ULL << PA_POSITION_BITS) - 1)
#define PA_CODE_ID_MASK (PA_FRAME_VALUE_MASK & ~PA_POSITION_MASK)

// Where BPF remembers that it has sent an id. A collision only causes a second notice.
#define PA_ANNOUNCEMENT_BITS 15
PA_INLINE __u32 pa_announcement_slot(__u64 id) {
  return pa_mix(0, id) >> (64 - PA_ANNOUNCEMENT_BITS);
}

// Only the runtime knows what these mean. Together they tell the code from all else that has been
// at its address, so the agent can check that it reads the same.
struct pa_code {
  __u64 type;
  __u64 address;
  __u64 identity[3];
  // Tells compiled code's function from others. Dead code may stay intact while another function
  // takes the memory of its own. BPF reads this only for a notice, so it is no part of the id.
  __u64 function;
};

struct pa_code_notice {
  __u64 kind;
  __u64 id;
  __u64 image;
  __u64 pid;
  struct pa_code code;
  struct pa_runtime_layout layout;
};

enum pa_name_part { PA_NAME_OF_OWNER, PA_NAME_OF_FUNCTION, PA_NAME_OF_FILE, PA_NAME_PARTS };

struct pa_text_place {
  __u64 address;
  __u64 bytes;
};

struct pa_name {
  __u64 bytes;
  char text[256];
};

// A position in such a function is a line.
struct pa_function_notice {
  __u64 kind;
  __u64 id;
  __u64 image;
  __u64 start_line;
  struct pa_name names[PA_NAME_PARTS];
};

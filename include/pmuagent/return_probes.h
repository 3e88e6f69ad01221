// A return probe, ours or another tool's, puts the address of a trampoline in the place of a return
// address. The kernel keeps the real one.
#pragma once

#include "pmuagent/registers.h"

#define PA_MAX_RETURN_PROBES 64  // The kernel's limit for one thread.

#ifdef PA_X86_64
#define PA_BYTES_PUSHED_BY_CALL 8
#else
#define PA_BYTES_PUSHED_BY_CALL 0
#endif

struct pa_probed_return {
  __u64 caller_sp;
  __u64 address;
};

struct pa_return_probes {
  __u64 trampoline;
  __u64 count;
  struct pa_probed_return returns[PA_MAX_RETURN_PROBES];  // Innermost first.
};

// Follows each step to a caller. A longjmp leaves stale entries, so the stack pointer decides.
PA_INLINE void pa_undo_return_probe(struct pa_registers* registers,
                                    const struct pa_return_probes* probes) {
  if (registers->pc != probes->trampoline) return;
  for (__u32 i = 0; i < PA_MAX_RETURN_PROBES && i < probes->count; i++) {
    if (probes->returns[i].caller_sp != registers->values[PA_REG_SP]) continue;
    registers->pc = probes->returns[i].address & registers->address_mask;
    return;
  }
}

// Compiles the interpreters' BPF halves for the agent.
#include "bpf/runtimes/dispatch.h"

void pa_read_blocked_thread(const struct pa_thread_access* access,
                            const struct pa_runtime_layout* layout, __u64 base,
                            struct pa_sample* sample) {
  memset(&reading, 0, sizeof(reading));
  reading.access = access;
  reading.thread_pointer = sample->thread_pointer;
  struct scratch scratch = {.runtime_layout = *layout, .sample = *sample};
  call_interpreter(&scratch, base);
  *sample = scratch.sample;
}

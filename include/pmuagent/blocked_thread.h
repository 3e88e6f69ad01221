// Lets the agent run an interpreter's BPF half on a thread that is blocked. BPF cannot, because it
// reads only the memory of the thread that runs it.
#pragma once

#include "pmuagent/samples.h"

struct pa_thread_access {
  void* context;
  bool (*read)(void* context, __u64 address, void* bytes, __u64 count);
  void (*send)(void* context, const void* message, __u64 count);
};

#ifdef __cplusplus
extern "C"
#endif
    // Fills in the sample's interpreted frames. bpf/runtimes/interface.h explains `base`.
    void
    pa_read_blocked_thread(const struct pa_thread_access* access,
                           const struct pa_runtime_layout* layout, __u64 base,
                           struct pa_sample* sample);

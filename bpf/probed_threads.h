// A uprobe of one process belongs to one of its threads, and ends with that thread. This tells the
// agent when the process has gone on without it, as after an exec by another thread.
#pragma once

#include "bpf/target.h"

// The agent adds a thread's id with the value 0, and BPF makes that 1.
DEFINE_MAP(probed_threads, BPF_MAP_TYPE_HASH, __u32, __u32, 1, BPF_F_NO_PREALLOC);

SEC("?raw_tp")
int note_exit_of_probed_thread(void* context) {
  const __u32 tid = visible_id(current_task());
  __u32* is_outlived = bpf_map_lookup_elem(&probed_threads, &tid);
  // After an exec, another thread has the id of the one that was outlived.
  if (!is_outlived || *is_outlived) return 0;
  // The count no longer includes this thread.
  const struct signal_struct* process = current_task()->signal;
  if (process->live.counter == 0 || (process->flags & SIGNAL_GROUP_EXIT)) {
    bpf_map_delete_elem(&probed_threads, &tid);
  } else {
    *is_outlived = 1;
  }
  return 0;
}

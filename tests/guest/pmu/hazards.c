// Makes rare failures of the kernel happen on demand, by skipping the functions that can fail.
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/sched.h>

#include "module.h"

// In an NMI, a BPF ring buffer's lock is always found taken.
static bool busy_ring;
module_param(busy_ring, bool, 0644);
// Likewise that of a BPF hash map, at this percentage of its updates.
static int busy_map_percent;
module_param(busy_map_percent, int, 0644);
// No BPF program runs at a switch away from a thread that is named `unseen`.
static bool hide_switches;
module_param(hide_switches, bool, 0644);
// None runs at a switch to the thread that is named `traced`, whichever thread ran before it.
static bool hide_switches_in;
module_param(hide_switches_in, bool, 0644);

static long return_null(void) { return 0; }
static long return_busy(void) { return -EBUSY; }

// At a function's entry, another function can take its place.
static int replace_if(bool condition, struct pt_regs* registers, long (*replacement)(void)) {
  if (condition) registers->ip = (unsigned long)replacement;
  return condition;
}

static int on_ring_reserve(struct kprobe* probe, struct pt_regs* registers) {
  return replace_if(busy_ring && in_nmi(), registers, return_null);
}

static int on_map_update(struct kprobe* probe, struct pt_regs* registers) {
  static unsigned int updates;
  return replace_if(in_nmi() && updates++ * 37 % 100 < busy_map_percent, registers, return_busy);
}

static int on_switch_program(struct kprobe* probe, struct pt_regs* registers) {
  const bool hidden = (hide_switches && strcmp(current->comm, "unseen") == 0) ||
                      (hide_switches_in && strcmp(current->comm, "traced") != 0);
  return replace_if(hidden, registers, return_null);
}

// Only a probe that has one of these may change the pc.
static void after(struct kprobe* probe, struct pt_regs* registers, unsigned long flags) {}

int start_hazards(void) {
  static struct kprobe probes[] = {
      {.symbol_name = "__bpf_ringbuf_reserve", .pre_handler = on_ring_reserve},
      {.symbol_name = "htab_map_update_elem", .pre_handler = on_map_update},
      {.symbol_name = "bpf_trace_run4", .pre_handler = on_switch_program}};
  for (int i = 0; i < ARRAY_SIZE(probes); i++) {
    probes[i].post_handler = after;
    const int error = register_kprobe(&probes[i]);
    if (error) return error;
  }
  return 0;
}

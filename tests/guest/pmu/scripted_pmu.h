// What the scripted PMU shares with a workload, which maps it from /dev/scripted_pmu. The workload
// adds to the counts of its CPU as it runs, and so knows the truth. When a count passes its next
// overflow, it sends itself an NMI through the local APIC, which is the device's second page.
#pragma once

#include <linux/types.h>

enum scripted_source_id {
  CYCLES,
  INSTRUCTIONS,
  CACHE_REFERENCES,
  CACHE_MISSES,
  BRANCHES,
  BRANCH_MISSES,  // Up to here they are numbered as perf's generic events.
  RETIRED_OPS,
  DISPATCHED_OPS,
  FRONT_END_SLOTS,
  BACK_END_SLOTS,
  SMT_SLOTS,
  SILENT,  // Any other raw event. It never counts.
  SOURCE_COUNT,
};

struct scripted_source {
  __u64 count;
  __u64 in_guest;       // The part of `count` that a virtual machine caused.
  __u64 in_kernel;      // The part that the kernel caused.
  __u64 next_overflow;  // The module writes this.
};

struct scripted_cpu {
  struct scripted_source sources[SOURCE_COUNT];
  __u64 data_address;     // Of the access that is being counted.
  __u64 precise_address;  // What a precise event reports, however late the NMI is. 0 for no skid.
  __u64 bpf_is_busy;      // Overflows come as if another BPF program were running.
};

#define SCRIPTED_CPUS 2

struct scripted_page {
  struct scripted_cpu cpus[SCRIPTED_CPUS];
  __u64 kernel_address;  // The module writes this: an address in scripted_pmu_interrupt.
};

#define CYCLES_IN_A_NS 3

#define APIC_COMMAND_WORD (0x300 / 4)
#define APIC_NMI_TO_SELF 0x44400

// Any ioctl on the device raises the NMI inside the kernel instead.
#define SCRIPTED_INTERRUPT_IN_KERNEL 0x5c00

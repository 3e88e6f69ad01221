// What the parts of the scripted PMU's module offer each other.
#pragma once

#include <linux/perf_event.h>
#include <linux/ptrace.h>

#include "scripted_pmu.h"

#define CORE_COUNTERS 6

// driver.c
extern struct scripted_page* script_page;
#define script (&script_page->cpus[smp_processor_id()])
// For what the kernel does not export. The loader passes the address of kallsyms_lookup_name.
void* find_symbol(const char* name);

// events.c
extern bool forwards_to_ibs;
extern struct pmu core_pmu;
extern struct pmu ibs_pmu;
// Registers the two PMUs, with the operations on counters that `counters` has.
int register_pmus(const struct pmu* counters);

// counters.c
int start_counters(void);

// free_running.c
extern bool free_running;
int start_free_running(void);
bool follows_the_cpu(int source);
bool has_hot_code(int source);
u64 free_running_count(int source);
void interrupt_after(int source, u64 count);
void arm_timer(void);
void pause_free_running(const struct pt_regs* interrupted);
void resume_free_running(void);

// hazards.c
int start_hazards(void);

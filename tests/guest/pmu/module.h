// What the parts of the scripted PMU's module offer each other.
#pragma once

#include <linux/ptrace.h>

#include "scripted_pmu.h"

extern struct scripted_page* script;

// For what the kernel does not export. The loader passes the address of kallsyms_lookup_name.
void* find_symbol(const char* name);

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

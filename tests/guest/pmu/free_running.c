// Lets the scripted PMU count for programs that know nothing of it. Under QEMU's -icount the TSC is
// an instruction count, and the PIT, routed as an NMI, interrupts any instruction: also those of
// the kernel's entry code. The counts include the kernel's, whatever the event asks, and stand
// still while the idle task runs. There is one PIT, so only the first CPU may be online.
#include <asm/io.h>
#include <asm/io_apic.h>
#include <asm/msr.h>
#include <linux/auxvec.h>
#include <linux/elf.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/timex.h>
#include <linux/tracepoint.h>

#include "module.h"

#define ICOUNT_SHIFT 2  // As in tests/guest/run.
#define POLL_NS 200000
#define PIT_PIN 2
#define DELIVER_AS_NMI 0x400

// Cycles, instructions and branches follow the emulated CPU instead of the script.
bool free_running;
module_param(free_running, bool, 0644);

// While a program's pc is in a range, a source counts and precise events blame `culprit`. The
// addresses are those of a position-independent program's symbol table.
struct hot_code {
  unsigned long source, start, end, culprit;
};
static unsigned long hot_code[16];
static int hot_code_words;
module_param_array(hot_code, ulong, &hot_code_words, 0644);
#define FOR_EACH_HOT_CODE(code)                       \
  for (const struct hot_code* code = (void*)hot_code; \
       (unsigned long*)(code + 1) <= hot_code + hot_code_words; code++)

// A real PMU stands still during its interrupt, and on an idle CPU.
static bool is_idle;
static bool is_in_nmi_pause;
static u64 paused_at;
static u64 paused_ns;
static u64 polled_at;
static u64 wait_ns[SOURCE_COUNT];

static u64 running_ns(void) { return (READ_ONCE(paused_at) ?: rdtsc()) - paused_ns; }

// Every second instruction is taken for a branch.
static int shift_of(int source) { return source == BRANCHES ? ICOUNT_SHIFT + 1 : ICOUNT_SHIFT; }

bool follows_the_cpu(int source) {
  return free_running && (source == CYCLES || source == INSTRUCTIONS || source == BRANCHES);
}

bool has_hot_code(int source) {
  FOR_EACH_HOT_CODE(code) {
    if (code->source == source) return true;
  }
  return false;
}

u64 free_running_count(int source) {
  return source == CYCLES ? running_ns() * CYCLES_IN_A_NS : running_ns() >> shift_of(source);
}

void interrupt_after(int source, u64 count) {
  wait_ns[source] = U64_MAX;
  if (count == S64_MAX || !free_running) return;
  wait_ns[source] = !follows_the_cpu(source) ? POLL_NS
                    : source == CYCLES       ? count / CYCLES_IN_A_NS
                                             : count << shift_of(source);
}

void arm_timer(void) {
  u64 soonest = U64_MAX;
  for (int source = 0; source < SOURCE_COUNT; source++) soonest = min(soonest, wait_ns[source]);
  if (soonest == U64_MAX || is_idle) return;
  const u64 ticks = min_t(u64, soonest, 50 * NSEC_PER_MSEC) * PIT_TICK_RATE / NSEC_PER_SEC + 2;
  outb(0x30, 0x43);  // Channel 0 counts down once.
  outb(ticks & 0xff, 0x40);
  outb(ticks >> 8, 0x40);
}

static unsigned long load_address(void) {
  for (const unsigned long* entry = current->mm->saved_auxv; entry[0] != AT_NULL; entry += 2) {
    if (entry[0] == AT_PHDR) return entry[1] - sizeof(Elf64_Ehdr);
  }
  return 0;
}

void pause_free_running(const struct pt_regs* interrupted) {
  if (!free_running || paused_at) return;
  is_in_nmi_pause = true;
  paused_at = rdtsc();
  const u64 elapsed = min_t(u64, running_ns() - polled_at, POLL_NS);
  polled_at = running_ns();
  script->precise_address = 0;
  if (!user_mode((struct pt_regs*)interrupted)) return;
  const unsigned long base = load_address();
  FOR_EACH_HOT_CODE(code) {
    if (interrupted->ip - base < code->start || interrupted->ip - base >= code->end) continue;
    script->sources[code->source].count += elapsed / 1024;
    if (code->culprit) script->precise_address = base + code->culprit;
  }
}

static void resume(void) {
  paused_ns += rdtsc() - paused_at;
  WRITE_ONCE(paused_at, 0);
}

void resume_free_running(void) {
  if (is_in_nmi_pause) resume();
  is_in_nmi_pause = false;
}

// The PMU is disabled meanwhile, so that no interrupt sees half of the change. Enabling it arms the
// timer.
static void on_switch(void* data, bool preempts, struct task_struct* before,
                      struct task_struct* next, unsigned int state) {
  if (smp_processor_id() != 0 || is_idle == (free_running && is_idle_task(next))) return;
  core_pmu.pmu_disable(&core_pmu);
  is_idle = !is_idle;
  is_idle ? (void)(paused_at = rdtsc()) : resume();
  core_pmu.pmu_enable(&core_pmu);
}

// The kernel's own tick comes from the local APIC, so the PIT is free.
int start_free_running(void) {
  u32 __iomem* io_apic = ioremap(IO_APIC_DEFAULT_PHYS_BASE, PAGE_SIZE);
  if (!io_apic) return -ENOMEM;
  local_irq_disable();
  writel(0x11 + 2 * PIT_PIN, io_apic);
  writel(0, io_apic + 4);
  writel(0x10 + 2 * PIT_PIN, io_apic);
  writel(DELIVER_AS_NMI, io_apic + 4);
  local_irq_enable();
  return tracepoint_probe_register(find_symbol("__tracepoint_sched_switch"), on_switch, NULL);
}

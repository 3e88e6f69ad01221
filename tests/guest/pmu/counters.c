// The scripted PMU's counters and their interrupt. They behave as those of arch/x86/events do: a
// counter interrupts only as it passes the end of its period, starting it does not reload it unless
// the core asks for that, and every interrupt reports how long it took.
#include <asm/nmi.h>
#include <linux/module.h>
#include <linux/sched/clock.h>
#include <linux/version.h>

#include "module.h"

#define IBS_COUNTER CORE_COUNTERS
#define COUNTERS (CORE_COUNTERS + 1)

// Counters that are taken, though the check of a group does not know it.
static int reserved_counters;
module_param(reserved_counters, int, 0644);
// So many counters can work at once. Any more count nothing, as in a KVM guest whose host has
// pinned events. 0 for no limit.
static int working_counters;
module_param(working_counters, int, 0644);
// Every counter reads this many percent too high.
static int miscount_percent;
module_param(miscount_percent, int, 0644);

struct cpu_counters {
  struct perf_event* events[COUNTERS];
  bool is_armed[COUNTERS];  // It has not passed the end of its period since it was last loaded.
  int disabled;
  unsigned int ibs_samples;
};
static DEFINE_PER_CPU(struct cpu_counters, all_counters);
#define here this_cpu_ptr(&all_counters)

static int (*overflow)(struct perf_event*, struct perf_sample_data*, struct pt_regs*);
static struct perf_callchain_entry* (*callchain_of)(struct perf_event*, struct pt_regs*);
static void (*report_handler_time)(u64);
static int __percpu* running_bpf_programs;

// While this is 1, the kernel takes a BPF program to be running, and runs none at any overflow.
static void add_running_programs(void* change) {
  this_cpu_add(*running_bpf_programs, (long)change);
}
static int set_bpf_is_busy(const char* text, const struct kernel_param* parameter) {
  const int* busy = parameter->arg;
  const int before = *busy;
  const int error = param_set_int(text, parameter);
  on_each_cpu(add_running_programs, (void*)(long)(*busy - before), true);
  return error;
}
static int bpf_is_busy;
module_param_call(bpf_is_busy, set_bpf_is_busy, param_get_int, &bpf_is_busy, 0644);

// Setting this makes the kernel forget how long its interrupts have taken, as a boot does.
static int forget_handler_times(const char* text, const struct kernel_param* parameter) {
  u64 __percpu* times = (u64 __percpu*)(unsigned long)find_symbol("running_sample_length");
  int cpu;
  if (!times) return -ENOENT;
  for_each_possible_cpu(cpu) { per_cpu(*times, cpu) = 0; }
  return 0;
}
module_param_call(forget_handler_times, forget_handler_times, NULL, NULL, 0200);

static int source_of(const struct perf_event* event) { return (int)event->hw.config; }

static u64 value_of(const struct perf_event* event) {
  if (working_counters && event->hw.idx >= working_counters && event->pmu == &core_pmu) return 0;
  const struct scripted_source* source = &script->sources[source_of(event)];
  u64 value = event->attr.exclude_user ? READ_ONCE(source->in_kernel) : READ_ONCE(source->count);
  if (event->attr.exclude_kernel) value -= READ_ONCE(source->in_kernel);
  if (event->attr.exclude_guest && !event->attr.exclude_user) value -= READ_ONCE(source->in_guest);
  if (follows_the_cpu(source_of(event))) value = free_running_count(source_of(event));
  return value + value / 100 * miscount_percent;
}

static void read_counter(struct perf_event* event) {
  if (event->hw.state & PERF_HES_STOPPED) return;
  u64 before;
  u64 now;
  do {
    before = local64_read(&event->hw.prev_count);
    now = value_of(event);
  } while (local64_cmpxchg(&event->hw.prev_count, before, now) != before);
  local64_add(now - before, &event->count);
  local64_sub(now - before, &event->hw.period_left);
}

// The next period includes the skid, unless that is a whole period.
static void reload(struct perf_event* event) {
  const s64 left = local64_read(&event->hw.period_left);
  const s64 period = event->hw.sample_period;
  here->is_armed[event->hw.idx] = true;
  if (left > 0) return;
  local64_set(&event->hw.period_left, left + period > 0 ? left + period : period);
  event->hw.last_period = period;
}

static bool will_interrupt(int index) {
  struct perf_event* event = here->events[index];
  return event && is_sampling_event(event) && here->is_armed[index] &&
         !(event->hw.state & PERF_HES_STOPPED);
}

// Like the hardware, this looks at a counter without adding to the event's count.
static s64 left_of(struct perf_event* event) {
  return local64_read(&event->hw.period_left) -
         (s64)(value_of(event) - local64_read(&event->hw.prev_count));
}

static void set_next_overflows(void) {
  for (int source = 0; source < SOURCE_COUNT; source++) {
    u64 soonest = S64_MAX;
    for (int i = 0; i < COUNTERS; i++) {
      if (will_interrupt(i) && source_of(here->events[i]) == source)
        soonest = min_t(u64, soonest, max_t(s64, left_of(here->events[i]), 0));
    }
    script->sources[source].next_overflow = script->sources[source].count + soonest;
    interrupt_after(source, soonest);
  }
  arm_timer();
}

// As with PEBS and IBS, only the pc and the mode are the precise instruction's.
static void make_precise(struct perf_event* event, struct perf_sample_data* data,
                         struct pt_regs* registers, struct pt_regs* interrupted) {
  if (script->precise_address) registers->ip = script->precise_address;
  registers->cs = (long)registers->ip < 0 ? __KERNEL_CS : __USER_CS;
  data->addr = script->data_address;
  data->sample_flags |= PERF_SAMPLE_ADDR;
  if (!(event->attr.sample_type & PERF_SAMPLE_CALLCHAIN)) return;
  data->callchain = callchain_of(event, interrupted);
  data->sample_flags |= PERF_SAMPLE_CALLCHAIN;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
  data->dyn_size += (1 + data->callchain->nr) * sizeof(u64);
#endif
}

static void deliver(struct perf_event* event, struct pt_regs* interrupted) {
  const bool is_ibs = event->pmu == &ibs_pmu;
  const bool is_precise = is_ibs || event->attr.precise_ip;
  // Recent kernels add a PEBS period to the count only after they have delivered its sample.
  const bool is_read_late = LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0) &&
                            event->attr.precise_ip && !is_ibs && !forwards_to_ibs;
  struct perf_sample_data data;
  struct pt_regs registers = *interrupted;
  perf_sample_data_init(&data, 0, event->hw.last_period);
  if (!is_read_late) read_counter(event), reload(event);
  // With a filter, IBS's driver discards most samples after their period has ended.
  if (is_ibs && event->attr.config1 && here->ibs_samples++ % 4 != 0) return;
  if (is_precise) make_precise(event, &data, &registers, interrupted);
  const int busy = script->bpf_is_busy != 0;
  this_cpu_add(*running_bpf_programs, busy);
  const bool is_throttled = overflow(event, &data, is_precise ? &registers : interrupted);
  this_cpu_sub(*running_bpf_programs, busy);
  if (is_read_late) read_counter(event), reload(event);
  if (is_throttled) event->pmu->stop(event, 0);
}

// A counter that another's throttle has just stopped loses its overflow, and is not loaded again.
static int on_nmi(unsigned int type, struct pt_regs* interrupted) {
  if (here->disabled) return NMI_HANDLED;
  const u64 start = sched_clock();
  unsigned int overflowed = 0;
  pause_free_running(interrupted);
  for (int i = 0; i < COUNTERS; i++) {
    if (!will_interrupt(i) || left_of(here->events[i]) > 0) continue;
    here->is_armed[i] = false;
    overflowed |= 1 << i;
  }
  for (int i = 0; i < COUNTERS; i++) {
    if ((overflowed >> i & 1) && !(here->events[i]->hw.state & PERF_HES_STOPPED))
      deliver(here->events[i], interrupted);
  }
  resume_free_running();
  set_next_overflows();
  if (overflowed) report_handler_time(sched_clock() - start);
  return NMI_HANDLED;
}

static void start_counter(struct perf_event* event, int flags) {
  local64_set(&event->hw.prev_count, value_of(event));
  if (is_sampling_event(event) && (flags & PERF_EF_RELOAD)) reload(event);
  event->hw.state = 0;
  if (!here->disabled) set_next_overflows();
}

static void stop_counter(struct perf_event* event, int flags) {
  read_counter(event);
  event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int add_counter(struct perf_event* event, int flags) {
  const bool is_ibs = event->pmu == &ibs_pmu;
  for (int i = is_ibs ? IBS_COUNTER : reserved_counters; i < CORE_COUNTERS + is_ibs; i++) {
    if (here->events[i]) continue;
    event->hw.idx = i;
    event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
    here->events[i] = event;
    if (flags & PERF_EF_START) start_counter(event, PERF_EF_RELOAD);
    return 0;
  }
  return -EAGAIN;
}

static void remove_counter(struct perf_event* event, int flags) {
  stop_counter(event, flags);
  here->events[event->hw.idx] = NULL;
}

static void disable_pmu(struct pmu* pmu) { WRITE_ONCE(here->disabled, here->disabled + 1); }

// The timer may fire before the NMI handler is let in again, so it is armed once more afterwards.
static void enable_pmu(struct pmu* pmu) {
  set_next_overflows();
  WRITE_ONCE(here->disabled, here->disabled - 1);
  arm_timer();
}

// While this is 1, each CPU has a pinned event for cycles, and the sysctl says that the NMI
// watchdog is on. A CPU that goes offline loses its event, until the parameter is set again.
static struct perf_event* watchdogs[SCRIPTED_CPUS];
static void on_watchdog(struct perf_event* event, struct perf_sample_data* data,
                        struct pt_regs* registers) {
  event->hw.interrupts = 0;
}
static int set_watchdog(const char* text, const struct kernel_param* parameter) {
  struct perf_event_attr attr = {.type = PERF_TYPE_HARDWARE,
                                 .size = sizeof(attr),
                                 .config = PERF_COUNT_HW_CPU_CYCLES,
                                 .sample_period = 10 * NSEC_PER_SEC * CYCLES_IN_A_NS,
                                 .pinned = 1};
  unsigned long* enabled_watchdogs = find_symbol("watchdog_enabled");
  const int error = enabled_watchdogs ? param_set_bool(text, parameter) : -ENOENT;
  if (error) return error;
  const bool is_on = *(bool*)parameter->arg;
  assign_bit(0, enabled_watchdogs, is_on);
  for (int cpu = 0; cpu < SCRIPTED_CPUS; cpu++) {
    if (watchdogs[cpu]) perf_event_release_kernel(watchdogs[cpu]);
    watchdogs[cpu] = NULL;
    if (!is_on || !cpu_online(cpu)) continue;
    struct perf_event* event =
        perf_event_create_kernel_counter(&attr, cpu, NULL, on_watchdog, NULL);
    if (IS_ERR(event)) return PTR_ERR(event);
    watchdogs[cpu] = event;
  }
  return 0;
}
static bool watchdog;
module_param_call(watchdog, set_watchdog, param_get_bool, &watchdog, 0644);

int start_counters(void) {
  static const struct pmu operations = {.module = THIS_MODULE,
                                        .add = add_counter,
                                        .del = remove_counter,
                                        .start = start_counter,
                                        .stop = stop_counter,
                                        .read = read_counter,
                                        .pmu_enable = enable_pmu,
                                        .pmu_disable = disable_pmu};
  overflow = find_symbol("perf_event_overflow");
  callchain_of = find_symbol("perf_callchain");
  report_handler_time = find_symbol("perf_sample_event_took");
  running_bpf_programs = (int __percpu*)(unsigned long)find_symbol("bpf_prog_active");
  if (!overflow || !callchain_of || !report_handler_time || !running_bpf_programs) return -ENOENT;
  for (int cpu = 0; cpu < SCRIPTED_CPUS; cpu++) {
    for (int source = 0; source < SOURCE_COUNT; source++)
      script_page->cpus[cpu].sources[source].next_overflow = S64_MAX;
  }
  return register_nmi_handler(NMI_LOCAL, on_nmi, 0, "scripted_pmu") ?: register_pmus(&operations);
}

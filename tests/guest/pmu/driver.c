// A PMU driver for a one-CPU QEMU guest, whose counters are words that a workload adds to.
// Everything above the driver is the real kernel: groups, multiplexing, throttling, and BPF in NMI
// context. It takes the encodings of AMD's Zen 4. Tests change its parameters while it is loaded.
#include <asm/apic.h>
#include <asm/nmi.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/sched/clock.h>
#include <linux/version.h>

#include "module.h"

MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("A PMU with scripted counts, for pmuagent's tests");

#define COUNTERS 6

static unsigned long lookup_name;
module_param(lookup_name, ulong, 0);

// Precise events behave as with AMD's IBS, instead of Intel's PEBS on Sapphire Rapids.
static bool ibs;
module_param(ibs, bool, 0644);
// 1 refuses events without exclude_guest, as Apple's PMUs do; -1 refuses those with it.
static int wants_exclude_guest;
module_param(wants_exclude_guest, int, 0644);
// Counters that are taken, though the check of a group does not know it, as by the NMI watchdog.
static int reserved_counters;
module_param(reserved_counters, int, 0644);
// Every counter reads this many percent too high.
static int miscount_percent;
module_param(miscount_percent, int, 0644);

static const u64 encodings[SILENT] = {0x76, 0xc0, 0xff60, 0x964,       0xc2,
                                      0xc3, 0xc1, 0x7aa,  0x1000001a0, 0x100001ea0};

struct scripted_page* script;
static struct perf_event* counters[COUNTERS];
static bool is_enabled = true;

static int (*overflow)(struct perf_event*, struct perf_sample_data*, struct pt_regs*);
static struct perf_callchain_entry* (*callchain_of)(struct perf_event*, struct pt_regs*);
static void (*report_handler_time)(u64);
static int __percpu* running_bpf_programs;

// While this is 1, the kernel takes a BPF program to be running, and runs none at any overflow.
static int set_bpf_is_busy(const char* text, const struct kernel_param* parameter) {
  const int* busy = parameter->arg;
  const int before = *busy;
  const int error = param_set_int(text, parameter);
  this_cpu_add(*running_bpf_programs, *busy - before);
  return error;
}
static int bpf_is_busy;
module_param_call(bpf_is_busy, set_bpf_is_busy, param_get_int, &bpf_is_busy, 0644);

void* find_symbol(const char* name) { return ((void* (*)(const char*))lookup_name)(name); }

static int source_of(const struct perf_event* event) { return (int)event->hw.config; }

static u64 value_of(const struct perf_event* event) {
  const struct scripted_source* source = &script->sources[source_of(event)];
  u64 value = READ_ONCE(source->count);
  if (event->attr.exclude_guest) value -= READ_ONCE(source->in_guest);
  if (event->attr.exclude_user) value = 0;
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

// Returns whether a period has ended. The next one includes the skid, unless that is a whole
// period.
static bool reload(struct perf_event* event) {
  const s64 left = local64_read(&event->hw.period_left);
  const s64 period = event->hw.sample_period;
  if (left > 0) return false;
  local64_set(&event->hw.period_left, left + period > 0 ? left + period : period);
  event->hw.last_period = period;
  return true;
}

static bool is_sampling(const struct perf_event* event) {
  return event && is_sampling_event((struct perf_event*)event) &&
         !(event->hw.state & PERF_HES_STOPPED);
}

static void set_next_overflows(void) {
  for (int source = 0; source < SOURCE_COUNT; source++) {
    u64 soonest = S64_MAX;
    for (int i = 0; i < COUNTERS; i++) {
      struct perf_event* event = counters[i];
      if (!is_sampling(event) || source_of(event) != source) continue;
      read_counter(event);
      soonest = min_t(u64, soonest, max_t(s64, local64_read(&event->hw.period_left), 0));
    }
    script->sources[source].next_overflow = script->sources[source].count + soonest;
    interrupt_after(source, soonest);
  }
  arm_timer();
}

static void deliver(struct perf_event* event, struct pt_regs* interrupted) {
  struct perf_sample_data data;
  struct pt_regs registers = *interrupted;
  perf_sample_data_init(&data, 0, event->hw.last_period);
  if (event->attr.precise_ip) {
    // As with PEBS and IBS, only the pc and the mode are the precise instruction's.
    if (script->precise_address) registers.ip = script->precise_address;
    registers.cs = (long)registers.ip < 0 ? __KERNEL_CS : __USER_CS;
    data.addr = script->data_address;
    data.sample_flags |= PERF_SAMPLE_ADDR;
    if (event->attr.sample_type & PERF_SAMPLE_CALLCHAIN) {
      data.callchain = callchain_of(event, interrupted);
      data.sample_flags |= PERF_SAMPLE_CALLCHAIN;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
      data.dyn_size += (1 + data.callchain->nr) * sizeof(u64);
#endif
    }
  }
  // Recent kernels add a PEBS period to the count only after they have delivered its sample.
  const s64 held_back = event->attr.precise_ip && !ibs ? event->hw.last_period : 0;
  const int busy = script->bpf_is_busy != 0;
  local64_sub(held_back, &event->count);
  this_cpu_add(*running_bpf_programs, busy);
  const bool is_throttled =
      overflow(event, &data, event->attr.precise_ip ? &registers : interrupted);
  this_cpu_sub(*running_bpf_programs, busy);
  local64_add(held_back, &event->count);
  if (is_throttled) event->pmu->stop(event, 0);
}

static int on_nmi(unsigned int type, struct pt_regs* interrupted) {
  if (!is_enabled) return NMI_HANDLED;
  const u64 start = sched_clock();
  bool has_delivered = false;
  pause_free_running(interrupted);
  for (int i = 0; i < COUNTERS; i++) {
    struct perf_event* event = counters[i];
    if (!is_sampling(event)) continue;
    read_counter(event);
    if (!reload(event)) continue;
    deliver(event, interrupted);
    has_delivered = true;
  }
  resume_free_running();
  set_next_overflows();
  if (has_delivered) report_handler_time(sched_clock() - start);
  return NMI_HANDLED;
}

static void start_counter(struct perf_event* event, int flags) {
  local64_set(&event->hw.prev_count, value_of(event));
  if (is_sampling_event(event)) reload(event);
  event->hw.state = 0;
}

static void stop_counter(struct perf_event* event, int flags) {
  read_counter(event);
  event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int add_counter(struct perf_event* event, int flags) {
  for (int i = reserved_counters; i < COUNTERS; i++) {
    if (counters[i]) continue;
    event->hw.idx = i;
    event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
    counters[i] = event;
    if (flags & PERF_EF_START) start_counter(event, flags);
    return 0;
  }
  return -EAGAIN;
}

static void remove_counter(struct perf_event* event, int flags) {
  stop_counter(event, flags);
  counters[event->hw.idx] = NULL;
}

static void disable_pmu(struct pmu* pmu) { WRITE_ONCE(is_enabled, false); }

// The timer may fire before the NMI handler is let in again, so it is armed once more afterwards.
static void enable_pmu(struct pmu* pmu) {
  set_next_overflows();
  WRITE_ONCE(is_enabled, true);
  arm_timer();
}

static int check_period(struct perf_event* event, u64 period) {
  return ibs && event->attr.precise_ip && !event->attr.freq && period % 16 != 0 ? -EINVAL : 0;
}

static int check_precision(struct perf_event* event) {
  if (!event->attr.precise_ip) return 0;
  if (!ibs) return source_of(event) == CACHE_REFERENCES ? -EOPNOTSUPP : 0;
  if (source_of(event) != CYCLES || event->attr.precise_ip > 2) return -EOPNOTSUPP;
  return event->attr.exclude_guest ? -EINVAL : check_period(event, event->attr.sample_period);
}

static int check_group(struct perf_event* event) {
  struct perf_event* leader = event->group_leader;
  struct perf_event* sibling;
  int members = 0;
  int precise = 0;
  int most_precise = 0;
#define COUNT_MEMBER(member)                        \
  if ((member)->pmu == event->pmu) {                \
    members++;                                      \
    precise += (member)->attr.precise_ip > 0;       \
    most_precise += (member)->attr.precise_ip == 3; \
  }
  COUNT_MEMBER(event)
  if (leader == event) return 0;
  COUNT_MEMBER(leader)
  for_each_sibling_event(sibling, leader) COUNT_MEMBER(sibling)
              // IBS is a PMU of its own, and Sapphire Rapids has one counter for the highest
              // precision.
              return members > COUNTERS ||
          (ibs && precise && members > 1) || most_precise > 1
      ? -EINVAL
      : 0;
}

static int init_event(struct perf_event* event) {
  int source = 0;
  if (event->attr.type == PERF_TYPE_RAW) {
    while (source < SILENT && encodings[source] != event->attr.config) source++;
  } else if (event->attr.type == PERF_TYPE_HARDWARE && event->attr.config <= BRANCH_MISSES) {
    source = (int)event->attr.config;
  } else {
    return -ENOENT;
  }
  if (free_running && !follows_the_cpu(source) && !has_hot_code(source)) return -ENOENT;
  if (wants_exclude_guest == (event->attr.exclude_guest ? -1 : 1)) return -EINVAL;
  event->hw.config = source;
  return check_precision(event) ?: check_group(event);
}

PMU_FORMAT_ATTR(event, "config:0-7,32-35");
PMU_FORMAT_ATTR(umask, "config:8-15");
static struct attribute* formats[] = {&format_attr_event.attr, &format_attr_umask.attr, NULL};

static ssize_t show_alias(struct device* device, struct device_attribute* attribute, char* text) {
  return sysfs_emit(text, "%s\n",
                    container_of(attribute, struct perf_pmu_events_attr, attr)->event_str);
}
static struct perf_pmu_events_attr cache_misses = {
    .attr = {.attr = {.name = "cache-misses", .mode = 0444}, .show = show_alias},
    .event_str = "event=0x64,umask=0x09"};
static struct attribute* aliases[] = {&cache_misses.attr.attr, NULL};

static ssize_t max_precise_show(struct device* device, struct device_attribute* attribute,
                                char* text) {
  return sysfs_emit(text, "%d\n", ibs ? 0 : 3);
}
static DEVICE_ATTR_RO(max_precise);
static struct attribute* capabilities[] = {&dev_attr_max_precise.attr, NULL};

static const struct attribute_group* folders[] = {
    &(struct attribute_group){.name = "format", .attrs = formats},
    &(struct attribute_group){.name = "events", .attrs = aliases},
    &(struct attribute_group){.name = "caps", .attrs = capabilities}, NULL};

static struct pmu pmu = {.module = THIS_MODULE,
                         .task_ctx_nr = perf_hw_context,
                         .attr_groups = folders,
                         .event_init = init_event,
                         .add = add_counter,
                         .del = remove_counter,
                         .start = start_counter,
                         .stop = stop_counter,
                         .read = read_counter,
                         .pmu_enable = enable_pmu,
                         .pmu_disable = disable_pmu,
                         .check_period = check_period};

static int map_pages(struct file* file, struct vm_area_struct* area) {
  if (area->vm_end - area->vm_start != 2 * PAGE_SIZE) return -EINVAL;
  return remap_pfn_range(area, area->vm_start, virt_to_phys(script) >> PAGE_SHIFT, PAGE_SIZE,
                         area->vm_page_prot)
             ?: remap_pfn_range(area, area->vm_start + PAGE_SIZE,
                                APIC_DEFAULT_PHYS_BASE >> PAGE_SHIFT, PAGE_SIZE,
                                pgprot_noncached(area->vm_page_prot));
}

static long scripted_pmu_interrupt(struct file* file, unsigned int command, unsigned long unused) {
  WRITE_ONCE(((u32*)APIC_BASE)[APIC_COMMAND_WORD], APIC_NMI_TO_SELF);
  return 0;
}

static const struct file_operations operations = {
    .owner = THIS_MODULE, .mmap = map_pages, .unlocked_ioctl = scripted_pmu_interrupt};
static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR, .name = "scripted_pmu", .fops = &operations};

// It stays until the guest is powered off, so there is nothing to undo.
static int __init load(void) {
  if (!lookup_name || num_possible_cpus() != 1) return -EINVAL;
  overflow = find_symbol("perf_event_overflow");
  callchain_of = find_symbol("perf_callchain");
  report_handler_time = find_symbol("perf_sample_event_took");
  running_bpf_programs = find_symbol("bpf_prog_active");
  script = (void*)get_zeroed_page(GFP_KERNEL);
  if (!overflow || !callchain_of || !report_handler_time || !running_bpf_programs || !script)
    return -ENOENT;
  script->kernel_address = (u64)scripted_pmu_interrupt + 1;
  set_next_overflows();
  return register_nmi_handler(NMI_LOCAL, on_nmi, 0, "scripted_pmu")
             ?: start_free_running()
             ?: start_hazards()
             ?: misc_register(&device)
             ?: perf_pmu_register(&pmu, "cpu", PERF_TYPE_RAW);
}
module_init(load);

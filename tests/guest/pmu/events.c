// Which events and groups the scripted PMU accepts, and how sysfs describes it. The core PMU takes
// the encodings of AMD's Zen 4, and Sapphire Rapids' two events for loads. `ibs_op` counts cycles.
#include <linux/module.h>

#include "module.h"

#define MEM_LOADS 0x1cd
#define MEM_LOADS_AUX 0x8203
#define SHORTEST_IBS_PERIOD 0x90

// Precise events behave as with AMD's IBS, instead of Intel's PEBS on Sapphire Rapids.
bool forwards_to_ibs;
module_param_named(ibs, forwards_to_ibs, bool, 0644);
// 1 refuses events without exclude_guest, as Apple's PMUs do; -1 refuses those with it.
static int wants_exclude_guest;
module_param(wants_exclude_guest, int, 0644);
// A bit for each source whose raw event is accepted and counts nothing, as in some cloud VMs.
static int silent_sources;
module_param(silent_sources, int, 0644);

static const u64 encodings[SILENT] = {0x76, 0xc0,  0xff60,      0x964,       0xc2,       0xc3,
                                      0xc1, 0x7aa, 0x1000001a0, 0x100001ea0, 0x1000060a0};

static bool is_ibs(const struct perf_event* event) {
  return event->pmu == &ibs_pmu || (forwards_to_ibs && event->attr.precise_ip);
}

static int check_period(struct perf_event* event, u64 period) {
  return is_ibs(event) && !event->attr.freq && (period % 16 != 0 || period < SHORTEST_IBS_PERIOD)
             ? -EINVAL
             : 0;
}

// IBS cannot tell privilege levels or guests apart.
static int check_ibs(struct perf_event* event) {
  const struct perf_event_attr* attr = &event->attr;
  if (attr->exclude_user || attr->exclude_kernel || attr->exclude_hv || attr->exclude_idle ||
      attr->exclude_host || attr->exclude_guest)
    return -EINVAL;
  return check_period(event, attr->sample_period);
}

static int check_precision(struct perf_event* event) {
  if (!event->attr.precise_ip) return 0;
  if (!forwards_to_ibs) return event->hw.config == CACHE_REFERENCES ? -EOPNOTSUPP : 0;
  return event->hw.config != CYCLES || event->attr.precise_ip > 2 ? -EOPNOTSUPP : check_ibs(event);
}

struct census {
  int members, precise, most_precise, auxiliary;
};

static void count_member(const struct perf_event* member, struct census* census) {
  if (member->pmu != &core_pmu) return;
  census->members++;
  census->precise += member->attr.precise_ip > 0;
  census->most_precise += member->attr.precise_ip == 3;
  census->auxiliary += member->attr.config == MEM_LOADS_AUX;
}

// Like a real driver, this tries the group on an empty PMU.
static int check_group(struct perf_event* event) {
  struct perf_event* leader = event->group_leader;
  struct perf_event* sibling;
  struct census census = {};
  count_member(event, &census);
  if (leader != event) {
    count_member(leader, &census);
    for_each_sibling_event(sibling, leader) { count_member(sibling, &census); }
  }
  if (event->attr.config == MEM_LOADS && (event->attr.sample_type & PERF_SAMPLE_DATA_SRC) &&
      !census.auxiliary)
    return -ENODATA;
  // IBS is a PMU of its own, and Sapphire Rapids has one counter for the highest precision.
  const bool mixes_pmus = forwards_to_ibs && census.precise && census.members > 1;
  return census.members > CORE_COUNTERS || mixes_pmus || census.most_precise > 1 ? -EINVAL : 0;
}

static int source_of_raw_event(u64 config) {
  int source = 0;
  if (config == MEM_LOADS) return CACHE_MISSES;
  while (source < SILENT && encodings[source] != config) source++;
  return silent_sources >> source & 1 ? SILENT : source;
}

static int init_core_event(struct perf_event* event) {
  const bool is_raw = event->attr.type == PERF_TYPE_RAW;
  if (!is_raw && (event->attr.type != PERF_TYPE_HARDWARE || event->attr.config > BRANCH_MISSES))
    return -ENOENT;
  const int source = is_raw ? source_of_raw_event(event->attr.config) : (int)event->attr.config;
  if (free_running && !follows_the_cpu(source) && !has_hot_code(source)) return -ENOENT;
  if (wants_exclude_guest == (event->attr.exclude_guest ? -1 : 1)) return -EINVAL;
  event->hw.config = source;
  return check_precision(event) ?: check_group(event);
}

static int init_ibs_event(struct perf_event* event) {
  if (event->attr.type != ibs_pmu.type) return -ENOENT;
  event->hw.config = CYCLES;
  return check_ibs(event);
}

PMU_FORMAT_ATTR(event, "config:0-7,32-35");
PMU_FORMAT_ATTR(umask, "config:8-15");
PMU_FORMAT_ATTR(ldlat, "config1:0-15");
static struct attribute* formats[] = {&format_attr_event.attr, &format_attr_umask.attr,
                                      &format_attr_ldlat.attr, NULL};
static struct attribute* ibs_formats[] = {&format_attr_ldlat.attr, NULL};

static ssize_t show_alias(struct device* device, struct device_attribute* attribute, char* text) {
  return sysfs_emit(text, "%s\n",
                    container_of(attribute, struct perf_pmu_events_attr, attr)->event_str);
}
#define ALIAS(alias, terms)                                                                    \
  &(struct perf_pmu_events_attr){                                                              \
      .attr = {.attr = {.name = alias, .mode = 0444}, .show = show_alias}, .event_str = terms} \
       .attr.attr
static struct attribute* aliases[] = {ALIAS("cache-misses", "event=0x64,umask=0x09"),
                                      ALIAS("mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
                                      ALIAS("mem-loads-aux", "event=0x03,umask=0x82"), NULL};

static ssize_t max_precise_show(struct device* device, struct device_attribute* attribute,
                                char* text) {
  return sysfs_emit(text, "%d\n", forwards_to_ibs ? 0 : 3);
}
static DEVICE_ATTR_RO(max_precise);
static struct attribute* capabilities[] = {&dev_attr_max_precise.attr, NULL};

static const struct attribute_group* core_folders[] = {
    &(struct attribute_group){.name = "format", .attrs = formats},
    &(struct attribute_group){.name = "events", .attrs = aliases},
    &(struct attribute_group){.name = "caps", .attrs = capabilities}, NULL};
static const struct attribute_group* ibs_folders[] = {
    &(struct attribute_group){.name = "format", .attrs = ibs_formats}, NULL};

struct pmu core_pmu;
struct pmu ibs_pmu;

int register_pmus(const struct pmu* counters) {
  core_pmu = ibs_pmu = *counters;
  core_pmu.task_ctx_nr = perf_hw_context;
  core_pmu.attr_groups = core_folders;
  core_pmu.event_init = init_core_event;
  ibs_pmu.task_ctx_nr = perf_invalid_context;
  ibs_pmu.attr_groups = ibs_folders;
  ibs_pmu.event_init = init_ibs_event;
  core_pmu.check_period = ibs_pmu.check_period = check_period;
  return perf_pmu_register(&core_pmu, "cpu", PERF_TYPE_RAW)
             ?: perf_pmu_register(&ibs_pmu, "ibs_op", -1);
}

// A PMU driver for a QEMU guest, whose counters are words that a workload adds to. Everything above
// the driver is the real kernel: groups, multiplexing, throttling, and BPF in NMI context. Tests
// change its parameters while it is loaded. This file loads it, and gives workloads their device.
#include <asm/apic.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>

#include "module.h"

MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("A PMU with scripted counts, for pmuagent's tests");

static unsigned long lookup_name;
module_param(lookup_name, ulong, 0);

struct scripted_page* script_page;

void* find_symbol(const char* name) { return ((void* (*)(const char*))lookup_name)(name); }

static int map_pages(struct file* file, struct vm_area_struct* area) {
  if (area->vm_end - area->vm_start != 2 * PAGE_SIZE) return -EINVAL;
  return remap_pfn_range(area, area->vm_start, virt_to_phys(script_page) >> PAGE_SHIFT, PAGE_SIZE,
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
  if (!lookup_name || num_possible_cpus() > SCRIPTED_CPUS) return -EINVAL;
  script_page = (void*)get_zeroed_page(GFP_KERNEL);
  if (!script_page) return -ENOMEM;
  script_page->kernel_address = (u64)scripted_pmu_interrupt + 1;
  return start_counters() ?: start_free_running() ?: start_hazards() ?: misc_register(&device);
}
module_init(load);

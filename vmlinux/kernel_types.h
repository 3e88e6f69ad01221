// The kernel's types, with only the fields that we read. CO-RE finds their offsets at load time.
// A name after `___` is one of several shapes that a type has had. A test checks this file against
// the BTF of the kernel that it runs on.
#pragma once

#include <linux/types.h>

#define TASK_DEAD 0x80
#define TASK_NEW 0x800
#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000
#define VM_EXEC 0x4
#define VM_SHARED 0x8

#ifdef __bpf__
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
#endif

struct upid {
  int nr;
  struct pid_namespace* ns;
};

struct pid {
  unsigned int level;
  struct upid numbers[1];
};

struct super_block {
  __u32 s_dev;
};

struct timespec64 {
  __s64 tv_sec;
  long tv_nsec;
};

struct inode {
  unsigned long i_ino;
  __s64 i_size;
  __u32 i_generation;
  unsigned int i_nlink;
  struct super_block* i_sb;
};

struct inode___until_6_6 {
  struct timespec64 i_mtime;
};

struct inode___until_6_10 {
  struct timespec64 __i_mtime;
};

struct inode___since_6_11 {
  __s64 i_mtime_sec;
  __s64 i_ctime_sec;
  __u32 i_mtime_nsec;
  __u32 i_ctime_nsec;
};

struct inode___ctime_until_6_5 {
  struct timespec64 i_ctime;
};

struct inode___ctime_until_6_10 {
  struct timespec64 __i_ctime;
};

struct file {
  struct inode* f_inode;
};

struct vm_area_struct {
  unsigned long vm_start;
  unsigned long vm_end;
  unsigned long vm_flags;
  unsigned long vm_pgoff;
  struct mm_struct* vm_mm;
  struct file* vm_file;
  struct anon_vma* anon_vma;
};

struct maple_tree {
  void* ma_root;
};

struct maple_range_64 {
  unsigned long pivot[15];
  void* slot[16];
};

struct maple_arange_64 {
  unsigned long pivot[9];
  void* slot[10];
};

enum maple_type {
  maple_leaf_64 = 1,
  maple_arange_64 = 3,
};

typedef struct {
  void* vdso;
} mm_context_t;

struct xol_area {
  unsigned long vaddr;
};

struct uprobes_state {
  struct xol_area* xol_area;
};

struct return_instance {
  unsigned long stack;
  unsigned long orig_ret_vaddr;
  struct return_instance* next;
};

struct uprobe_task {
  unsigned long vaddr;
  unsigned long xol_vaddr;
  struct uprobe* active_uprobe;
  struct return_instance* return_instances;
};

struct kernfs_node {
  __u64 id;
};

struct cgroup_subsys_state {
  struct cgroup* cgroup;
  struct cgroup_subsys_state* parent;
};

struct cgroup {
  struct cgroup_subsys_state self;
  struct kernfs_node* kn;
};

struct css_set {
  struct cgroup* dfl_cgrp;
};

struct mm_struct {
  struct uprobes_state uprobes_state;
  struct maple_tree mm_mt;
  unsigned long start_code;
  unsigned long end_code;
  unsigned long start_brk;
  unsigned long brk;
  unsigned long start_stack;
  mm_context_t context;
};

struct mm_struct___until_6_13 {
  int mm_lock_seq;
};

typedef struct {
  unsigned int sequence;
} seqcount_t;

struct mm_struct___since_6_14 {
  seqcount_t mm_lock_seq;
};

#ifdef __TARGET_ARCH_x86
struct thread_struct {
  unsigned long fsbase;
};
#else
struct thread_struct {
  struct {
    unsigned long tp_value;
  } uw;
};
#endif

struct task_struct {
  unsigned int flags;
  int pid;
  int tgid;
  __u64 start_time;
  __u64 self_exec_id;
  struct task_struct* group_leader;
  struct task_struct* real_parent;
  struct pid* thread_pid;
  struct mm_struct* mm;
  struct thread_struct thread;
  unsigned int __state;
  int exit_state;
  int on_cpu;
  unsigned long nvcsw;
  unsigned long nivcsw;
  char comm[16];
  struct css_set* cgroups;
  struct uprobe_task* utask;
};

struct list_head {
  struct list_head* next;
  struct list_head* prev;
};

struct perf_event_context {
  struct list_head event_list;
};

struct task_struct___until_6_1 {
  struct perf_event_context* perf_event_ctxp[2];
};

struct task_struct___since_6_2 {
  struct perf_event_context* perf_event_ctxp;
};

struct perf_event_attr {
  __u32 type;
  __u64 config;
};

typedef struct {
  long opaque;
} local64_t;

struct hw_perf_event {
  struct task_struct* target;
  local64_t period_left;
  __u64 interrupts;
};

struct perf_event {
  struct list_head event_entry;
  local64_t count;
  struct perf_event_attr attr;
  struct hw_perf_event hw;
};

union perf_mem_data_src {
  __u64 val;
};

struct perf_sample_data {
  __u64 sample_flags;
  __u64 addr;
  union perf_mem_data_src data_src;
};

struct bpf_perf_event_data_kern {
  struct perf_sample_data* data;
  struct perf_event* event;
};

struct bpf_iter_meta {
  struct seq_file* seq;
};

struct bpf_iter__task {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
};

#ifdef __bpf__
#pragma clang attribute pop
#endif

// Finds what is mapped at a user address, by walking the process's maple tree of VMAs. A later
// sample reuses the result only if mm_lock_seq shows that the mappings have not changed.
#pragma once

#include "bpf/common.h"

DEFINE_MAP(files, BPF_MAP_TYPE_HASH, struct pa_file_key, struct pa_file,
           PA_MAX_FILES_WITH_RULES + PA_MAX_OTHER_FILES, FILLED_BY_AGENT);

enum mapping_kind {
  MAPPING_NONE,  // Nothing executable is there.
  MAPPING_UNSURE,
  MAPPING_ANONYMOUS,
  MAPPING_NEW_FILE,
  MAPPING_KNOWN_FILE,
};

#define MAPLE_NODE_BYTES 256
#define MAPLE_MAX_DEPTH 8

const volatile __u32 page_shift = 12;

PA_INLINE __u64 maple_child(const __u64* node, const int pivots, __u64 address) {
  // A node is its parent, its pivots (the last address of each slot) and then its slots.
  for (int i = 0; i < pivots; i++) {
    const __u64 pivot = node[1 + i];
    if (pivot >= address || (pivot == 0 && i > 0)) return node[1 + pivots + i];
  }
  return node[1 + 2 * pivots];
}

// bpf_find_vma gives up whenever the mmap lock is taken, and works once per interrupt. This walk
// takes no lock, so its result may be out of date and the caller checks it.
PA_INLINE struct vm_area_struct* walk_to_vma(struct scratch* scratch, __u64 address) {
  struct mm_struct* mm = (void*)scratch->mm;
  __u64 entry = (__u64)BPF_CORE_READ(mm, mm_mt.ma_root);
  for (int depth = 0; depth < MAPLE_MAX_DEPTH; depth++) {
    const __u64 type = entry >> 3 & 15;
    if (bpf_probe_read_kernel(scratch->tree_node, MAPLE_NODE_BYTES,
                              (void*)(entry & ~(MAPLE_NODE_BYTES - 1ULL)))) {
      break;
    }
    entry = type == maple_arange_64 ? maple_child(scratch->tree_node, 9, address)
                                    : maple_child(scratch->tree_node, 15, address);
    if (type == maple_leaf_64) return (void*)entry;
  }
  return (void*)-1L;
}

PA_INLINE __u64 modified_ns(void* inode) {
  struct inode___since_6_11* split = inode;
  struct inode___until_6_10* hidden = inode;
  struct inode___until_6_6* plain = inode;
  if (bpf_core_field_exists(split->i_mtime_sec)) {
    return BPF_CORE_READ(split, i_mtime_sec) * 1000000000 + BPF_CORE_READ(split, i_mtime_nsec);
  }
  if (bpf_core_field_exists(hidden->__i_mtime)) {
    return BPF_CORE_READ(hidden, __i_mtime.tv_sec) * 1000000000 +
           BPF_CORE_READ(hidden, __i_mtime.tv_nsec);
  }
  return BPF_CORE_READ(plain, i_mtime.tv_sec) * 1000000000 + BPF_CORE_READ(plain, i_mtime.tv_nsec);
}

PA_INLINE __u64 changed_ns(struct file* file) {
  void* inode = BPF_CORE_READ(file, f_inode);
  struct inode___since_6_11* split = inode;
  struct inode___ctime_until_6_10* hidden = inode;
  struct inode___ctime_until_6_5* plain = inode;
  if (bpf_core_field_exists(split->i_ctime_sec)) {
    // The top bit only says that somebody has asked for the time.
    return BPF_CORE_READ(split, i_ctime_sec) * 1000000000 +
           (BPF_CORE_READ(split, i_ctime_nsec) & 0x7fffffff);
  }
  if (bpf_core_field_exists(hidden->__i_ctime)) {
    return BPF_CORE_READ(hidden, __i_ctime.tv_sec) * 1000000000 +
           BPF_CORE_READ(hidden, __i_ctime.tv_nsec);
  }
  return BPF_CORE_READ(plain, i_ctime.tv_sec) * 1000000000 + BPF_CORE_READ(plain, i_ctime.tv_nsec);
}

PA_INLINE void read_file_key(struct file* file, struct pa_file_key* key) {
  struct inode* inode = BPF_CORE_READ(file, f_inode);
  key->inode = BPF_CORE_READ(inode, i_ino);
  key->size = BPF_CORE_READ(inode, i_size);
  key->modified_ns = modified_ns(inode);
  key->device = BPF_CORE_READ(inode, i_sb, s_dev);
  key->generation = BPF_CORE_READ(inode, i_generation);
}

PA_INLINE enum mapping_kind read_mapping(struct scratch* scratch, __u64 address,
                                         struct mapping* mapping) {
  struct vm_area_struct* vma = walk_to_vma(scratch, address);
  __builtin_memset(mapping, 0, sizeof(*mapping));
  if (!vma) return MAPPING_NONE;
  const __u64 start = BPF_CORE_READ(vma, vm_start);
  const __u64 end = BPF_CORE_READ(vma, vm_end);
  if ((__u64)BPF_CORE_READ(vma, vm_mm) != scratch->mm || address < start || address >= end) {
    return MAPPING_UNSURE;
  }
  mapping->start = start;
  mapping->end = end;
  if (!(BPF_CORE_READ(vma, vm_flags) & VM_EXEC)) return MAPPING_NONE;

  struct file* file = BPF_CORE_READ(vma, vm_file);
  if (!file) {
    struct mm_struct* mm = (void*)scratch->mm;
    const __u64 vdso = (__u64)BPF_CORE_READ(mm, context.vdso);
    // A 32-bit process has another vDSO than the agent.
    if (start != vdso || start >> 32 == 0) return MAPPING_ANONYMOUS;
    mapping->file = (struct pa_file){.id = PA_FILE_VDSO, .has_rules = true};
    return MAPPING_KNOWN_FILE;
  }
  mapping->file_offset = BPF_CORE_READ(vma, vm_pgoff) << page_shift;
  struct pa_file_key key;  // Linux 6.1 takes no key from memory that a function was given.
  read_file_key(file, &key);
  mapping->changed_ns = changed_ns(file);
  const struct pa_file* known = bpf_map_lookup_elem(&files, &key);
  // Some JITs write their code through a second mapping of a memfd, which changes its times.
  if (!known && BPF_CORE_READ(vma, vm_flags) & VM_SHARED &&
      BPF_CORE_READ(file, f_inode, i_nlink) == 0) {
    key.size = key.modified_ns = 0;
    known = bpf_map_lookup_elem(&files, &key);
  }
  mapping->key = key;
  if (!known || (known->has_rules && known->changed_ns != mapping->changed_ns))
    return MAPPING_NEW_FILE;
  mapping->file = *known;
  return known->id ? MAPPING_KNOWN_FILE : MAPPING_ANONYMOUS;
}

// To get huge pages, a program may put a copy of a file's code in the place of that code. The copy
// then lies where the executable was loaded, or just before a later part of a library. Only the
// agent can tell whether memory in such a place is a copy. Returns the mapping's kind.
VERIFIED_ALONE int look_for_copied_code(struct scratch* scratch, __u32 index, int kind) {
  if (!scratch) return kind;
  struct mapping* mapping = &scratch->mappings[index % RECENT_MAPPINGS];
  struct mm_struct* mm = (void*)scratch->mm;
  struct vm_area_struct* next = walk_to_vma(scratch, mapping->end);
  const __u64 next_inode = BPF_CORE_READ(next, vm_file, f_inode, i_ino);
  if (next_inode != 0 && next_inode == mapping->key.inode) return kind;
  if ((next_inode == 0 || BPF_CORE_READ(next, vm_pgoff) == 0) &&
      (mapping->start >= BPF_CORE_READ(mm, end_code) ||
       mapping->end <= BPF_CORE_READ(mm, start_code)))
    return kind;
  const struct pa_file_key key = {.inode = scratch->sample.task.image,
                                  .size = mapping->start,
                                  .modified_ns = mapping->end,
                                  .device = PA_DEVICE_OF_COPIED_CODE};
  mapping->key = key;
  const struct pa_file* known = bpf_map_lookup_elem(&files, &key);
  if (!known) return MAPPING_NEW_FILE;
  mapping->file = *known;
  mapping->file_offset = mapping->start + known->offset_minus_address;
  return known->id ? MAPPING_KNOWN_FILE : MAPPING_ANONYMOUS;
}

// From Linux 6.4 on, the kernel counts the changes of a process's mappings.
PA_INLINE __u64 version_of_mappings(struct task_struct* task, __u64 image) {
  const struct mm_struct___until_6_13* plain = (void*)task->mm;
  const struct mm_struct___since_6_14* wrapped = (void*)task->mm;
  __u64 changes = 0;
  if (bpf_core_field_exists(plain->mm_lock_seq)) {
    changes = plain->mm_lock_seq;
  } else if (bpf_core_field_exists(wrapped->mm_lock_seq.sequence)) {
    changes = wrapped->mm_lock_seq.sequence;
  } else {
    return 0;
  }
  return pa_mix(pa_mix(image, task->tgid), changes << 32 ^ state.files_withdrawn);
}

PA_INLINE void begin_finding_mappings(struct scratch* scratch) {
  const __u64 version = version_of_mappings(current_task(), scratch->sample.task.image);
  if (version != 0 && version == scratch->mappings_version) return;
  scratch->mappings_version = version;
  scratch->mm = (__u64)BPF_CORE_READ(current_task(), mm);
  scratch->mapping_count = 0;
  scratch->mappings[scratch->last_mapping % RECENT_MAPPINGS].end = 0;
}

// Returns an index into the scratch's mappings.
VERIFIED_ALONE int find_mapping(struct scratch* scratch, __u64 address) {
  if (!scratch) return 0;
  for (__u32 i = 0; i < RECENT_MAPPINGS && i < scratch->mapping_count; i++) {
    if (address >= scratch->mappings[i].start && address < scratch->mappings[i].end) return i;
  }
  const __u32 index = scratch->mapping_count++ % RECENT_MAPPINGS;
  struct mapping* mapping = &scratch->mappings[index];
  mapping->kind = read_mapping(scratch, address, mapping);
  if (mapping->kind == MAPPING_ANONYMOUS ||
      (mapping->kind == MAPPING_KNOWN_FILE && !mapping->file.has_rules))
    mapping->kind = look_for_copied_code(scratch, index, mapping->kind);
  if (mapping->kind != MAPPING_KNOWN_FILE && mapping->kind != MAPPING_ANONYMOUS)
    scratch->mappings_version = 0;
  return index;
}

// The agent maps a file and runs this on the address, to learn the key by which samples will know
// the file. Its own stat() gives other numbers on overlayfs and btrfs.
static long identify_vma(struct task_struct* task, struct vm_area_struct* vma, void* unused) {
  read_file_key(BPF_CORE_READ(vma, vm_file), &state.identified_file);
  state.identified_changed_ns = changed_ns(BPF_CORE_READ(vma, vm_file));
  return 0;
}

SEC("raw_tp")
int identify_file(struct bpf_raw_tracepoint_args* context) {
  return bpf_find_vma(current_task(), context->args[0], identify_vma, NULL, 0);
}

// What the two halves of the HotSpot runtime agree on. It is C that compiles both into the agent
// and, through bpf/runtimes/hotspot.h, for BPF.
#pragma once

#include "pmuagent/code_notices.h"

enum pa_hotspot_code_type {
  // A Method. It is told by its ConstMethod, and by the address and the end of its class's name. A
  // position is a bytecode index.
  PA_HOTSPOT_INTERPRETED,
  // An nmethod, told by its compile id and its size. A position is an offset from its header.
  PA_HOTSPOT_COMPILED,
  // Any other CodeBlob, told by the address of its name and its size. Positions are the same.
  PA_HOTSPOT_STUB,
};

#define PA_HOTSPOT_MAX_HEAPS 4

// A part of the code cache. Its segment map has a byte for each segment, which says how many
// segments to go back towards the start of the block.
struct pa_hotspot_heap {
  __u64 start;
  __u64 segment_map;
  __u64 bytes;
};

// Where one process's JVM keeps things. The 16-bit fields are offsets in its structures, or their
// sizes. An offset of 0 marks a field that this version lacks, where a comment says so.
struct pa_hotspot_layout {
  struct pa_hotspot_heap heaps[PA_HOTSPOT_MAX_HEAPS];
  __u64 interpreter;
  __u64 call_stub_return;  // Where Java code returns to when C++ has called it.
  __u64 library_code;
  __u64 stub_list;  // The address of StubCodeDesc::_list; 0 in a stripped library.
  __u32 interpreter_bytes;
  __u32 library_code_bytes;
  __u16 version;
  __u16 segment_shift;
  __u16 block_header_bytes;
  __u16 bytecode_slot;  // How far below an interpreted frame's pointer its bytecode pointer is.

  __u16 blob_name;
  __u16 blob_size;
  __u16 blob_frame_words;
  __u16 blob_frame_complete;
  __u16 blob_code_offset;  // One of these two is 0.
  __u16 blob_code_begin;
  __u16 blob_data_offset;
  __u16 blob_mutable_data;  // From 25 on, the metadata is there, after the relocations.
  __u16 blob_relocation_size;

  __u16 nmethod_method;
  __u16 nmethod_compile_id;
  __u16 nmethod_level;
  __u16 nmethod_stub_offset;
  __u16 nmethod_original_pc;
  __u16 nmethod_metadata_offset;
  __u16 nmethod_pcs_offset;
  __u16 nmethod_pcs_end_offset;
  __u16 nmethod_scopes_offset;  // One of these two is 0.
  __u16 nmethod_scopes_begin;
  __u16 nmethod_immutable_data;  // From 23 on, the pcs and the scopes are there.
  __u16 pc_bytes;

  __u16 method_const;
  __u16 const_bytes;
  __u16 const_pool;
  __u16 const_flags;
  __u16 const_code_size;
  __u16 const_name_index;
  __u16 pool_bytes;
  __u16 pool_holder;
  __u16 pool_source_index;  // One of these two is 0.
  __u16 class_source_index;
  __u16 class_name;
  __u16 symbol_length;
  __u16 symbol_body;
};

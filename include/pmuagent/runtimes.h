// The list of runtimes: languages whose frames are not those of a native file. BPF and the agent
// both expand it. CONTRIBUTING.md says how to add one.
#pragma once

// An interpreter's frames are read from its own list, and placed among the native ones. A JIT is
// asked to step over one frame of generated code; perf_map takes what no other has claimed.
#define PA_FOR_EACH_RUNTIME(INTERPRETER, JIT) \
  INTERPRETER(cpython)                        \
  JIT(perf_map)                               \
  JIT(hotspot)                                \
  JIT(v8)                                     \
  INTERPRETER(ruby)                           \
  INTERPRETER(php)                            \
  INTERPRETER(perl)

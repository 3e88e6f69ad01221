// Why a stack does not reach its thread's first frame. BPF and the agent's unwinder record the
// reason, profiles store it by its name, and reports add the reasons up.
#pragma once

// The names are stored in files, so they never change.
#define PA_FOR_EACH_CUT_REASON(REASON)                                                          \
  REASON(PA_WHOLE, "", "")                                                                      \
  REASON(PA_CUT_UNKNOWN, "unknown", "the file does not say why")                                \
  REASON(PA_CUT_TOO_DEEP, "too-deep", "deeper than the limit")                                  \
  REASON(PA_CUT_NO_UNWIND_INFO, "no-unwind-info", "code with neither CFI nor a frame pointer")  \
  REASON(PA_CUT_UNSUPPORTED_RULE, "unsupported-rule", "CFI that we cannot follow")              \
  REASON(PA_CUT_UNREADABLE_STACK, "unreadable-stack", "a stack or register that was not there") \
  REASON(PA_CUT_UNMAPPED_CODE, "unmapped-code", "a caller in no known mapping")                 \
  REASON(PA_CUT_AGENT_BEHIND, "agent-behind", "the agent had fallen behind")                    \
  REASON(PA_CUT_BUSY_RING, "busy-ring", "the ring to the agent was locked")                     \
  REASON(PA_CUT_STALLED_FILE, "stalled-file", "a file system that did not answer")              \
  REASON(PA_CUT_KERNEL_ENTRY, "kernel-entry", "taken as the kernel was entered")                \
  REASON(PA_CUT_KERNEL_STACK, "kernel-stack", "the kernel gave only a part of its own stack")   \
  REASON(PA_CUT_FRAME_POINTERS, "frame-pointers", "only frame pointers were followed")          \
  REASON(PA_CUT_32_BIT, "32-bit", "a 32-bit process")                                           \
  REASON(PA_CUT_THREAD_WOKE, "thread-woke", "the thread woke while its stack was read")         \
  REASON(PA_CUT_JIT_FRAME, "jit-frame", "generated code whose caller was not found")            \
  REASON(PA_CUT_SUSPENDED_CALLERS, "suspended-callers",                                         \
         "callers that the runtime keeps in its heap")

#define PA_CUT_ENUMERATOR(enumerator, name, explanation) enumerator,
enum pa_cut_reason { PA_FOR_EACH_CUT_REASON(PA_CUT_ENUMERATOR) PA_CUT_REASON_COUNT };

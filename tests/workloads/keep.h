// KEEP makes a function appear in stacks under its own name: it is neither inlined nor cloned.
#pragma once

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

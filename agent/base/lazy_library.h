// Calls into a shared library that is loaded on first use, from any thread. It is for libraries
// that few runs need, and that would cost every run memory and start-up time if they were linked.
// The static file has them all, so cmake/Static.cmake compiles each user of this a second time.
#pragma once

#include <dlfcn.h>

// FUNCTION_IN gives the function of that name in `library`, which is a result of LoadLibrary. The
// library's header gives its type.
#ifdef PMUAGENT_STATIC
inline void* LoadLibrary(const char* /*name*/) {
  static char is_linked;
  return &is_linked;
}
#define FUNCTION_IN(library, function) (&(function))
#else
inline void* LoadLibrary(const char* name) { return dlopen(name, RTLD_NOW); }
#define FUNCTION_IN(library, function) \
  reinterpret_cast<decltype(&(function))>(dlsym(library, #function))
#endif

// Calls into a shared library that is loaded on first use, from any thread. It is for libraries
// that few runs need, and that would cost every run memory and start-up time if they were linked.
#pragma once

#include <dlfcn.h>

// The function of that name in `library`, a handle from dlopen. Its header gives its type.
#define FUNCTION_IN(library, function) \
  reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

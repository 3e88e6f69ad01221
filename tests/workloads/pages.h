// What the parts of the workload `probed` share.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#define PAGE 65536

static void* new_pages(void* place, int protection) {
  return mmap(place, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1,
              0);
}

static void wait_for_file(const char* name) {
  while (access(name, F_OK) != 0) usleep(5000);
}

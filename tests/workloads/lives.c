// What processes do in their lives: lives MODE [ARGUMENT...]. WORK names the function that spins,
// so that several builds have different functions at the same addresses.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cpu_clock.h"

#ifndef WORK
#define WORK work
#endif
#define KEEP __attribute__((noinline))

static volatile long sink;

static inline __attribute__((always_inline)) void inlined_loop(void) {
  for (int i = 0; i < 100000; i++) sink = i;  // The line that the tests expect.
}

KEEP void WORK(long ms) {
  for (const int64_t end = cpu_clock_ns() + ms * 1000000LL; cpu_clock_ns() < end;) inlined_loop();
}

KEEP void* outlive(void* unused) {
  usleep(500000);
  WORK(9000);
  return NULL;
}

KEEP void read_clock(void) {
  struct timespec time;
  for (long i = 0; i < 10000000; i++) clock_gettime(CLOCK_MONOTONIC, &time);
}

KEEP void call_through_plt(void) {
  for (long i = 0; i < 100000000; i++) sink = (long)pthread_getspecific(0);
}

static int compare(const void* a, const void* b) { return strcmp(a, b); }

KEEP void use_libc(void) {
  static char words[20000][16];
  for (int round = 0; round < 30; round++) {
    for (int i = 0; i < 20000; i++) snprintf(words[i], sizeof(words[i]), "%ld", random());
    qsort(words, 20000, sizeof(words[0]), compare);
  }
}

KEEP void load_in_turn(char** names) {
  for (int round = 0; round < 20; round++) {
    char** name = &names[round % 2 ? 2 : 0];
    void* library = dlopen(name[0], RTLD_NOW);
    ((void (*)(long))dlsym(library, name[1]))(round % 2 ? 45 : 15);
    dlclose(library);
  }
}

// A function with a frame pointer that calls its second argument, as a JIT would write it.
KEEP void run_generated_code(void) {
#ifdef __x86_64__
  static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
#else
  static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
#endif
  char* memory = mmap((void*)0x10000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  memcpy(memory, code, sizeof(code));
  __builtin___clear_cache(memory, memory + sizeof(code));
  ((void (*)(long, void (*)(long)))memory)(300, WORK);
}

// Puts a copy in the place of this file's code, as is done to get huge pages. `file` is a
// descriptor for the copy, or -1.
static int move_code(struct dl_phdr_info* module, size_t size, void* file) {
  const size_t page = getpagesize();
  const int descriptor = *(int*)file;
  for (int index = 0; index < module->dlpi_phnum; index++) {
    const ElfW(Phdr)* segment = &module->dlpi_phdr[index];
    const size_t first = module->dlpi_addr + segment->p_vaddr;
    if (segment->p_type != PT_LOAD || (size_t)move_code - first >= segment->p_memsz) continue;
    char* start = (char*)(first & -page);
    const size_t bytes = (first % page + segment->p_memsz + page - 1) & -page;
    if (descriptor >= 0 && ftruncate(descriptor, (off_t)bytes) != 0) abort();
    char* copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, descriptor, 0);
    memcpy(copy, start, bytes);
    __builtin___clear_cache(copy, copy + bytes);
    mprotect(copy, bytes, PROT_READ | PROT_EXEC);
    if ((descriptor < 0 ? mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start)
                        : mmap(start, bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED,
                               descriptor, 0)) != start)
      abort();
  }
  return 0;
}

KEEP void brief_work(void) {
  for (int i = 0; i < 10; i++) inlined_loop();
}

// Runs code in many copies of a library, and keeps them loaded.
KEEP void load_copies(const char* library, long count) {
  for (long i = 0; i < count; i++) {
    char name[32];
    snprintf(name, sizeof(name), "./copy-%ld", i);
    const int from = open(library, O_RDONLY);
    const int to = creat(name, 0755);
    sendfile(to, from, NULL, 1 << 30);
    close(from);
    close(to);
    ((void (*)(void))dlsym(dlopen(name, RTLD_NOW), "brief_work"))();
  }
}

#define IS(mode) (strcmp(argv[1], mode) == 0)

int main(int argc, char** argv) {
  pthread_t thread;
  if (IS("spin")) WORK(strtol(argv[2], NULL, 10));
  if (IS("vdso")) read_clock();
  if (IS("libc")) use_libc();
  if (IS("plt")) call_through_plt();
  if (IS("dlopen")) load_in_turn(argv + 2);
  if (IS("jit")) run_generated_code();
  if (IS("many-files")) load_copies(argv[2], strtol(argv[3], NULL, 10));
  if (IS("move-code")) {
    int file = argc > 3 ? open(".", O_TMPFILE | O_RDWR, 0700) : -1;
    dl_iterate_phdr(move_code, &file);
    WORK(strtol(argv[2], NULL, 10));
  }
  if (IS("exec")) {
    WORK(200);
    execv(argv[2], argv + 2);
  }
  for (int i = 0; (IS("fork") || IS("vfork")) && i < 50; i++) {
    if ((IS("fork") ? fork() : vfork()) == 0) {
      WORK(10);
      _exit(0);
    }
    wait(NULL);
  }
  if (IS("orphan")) {
    pthread_create(&thread, NULL, outlive, NULL);
    pthread_exit(NULL);
  }
  if (IS("memfd")) {
    const int copy = memfd_create("copy", 0);
    sendfile(copy, open(argv[2], O_RDONLY), NULL, 1 << 30);
    fexecve(copy, argv + 2, environ);
  }
  return 0;
}

// A JIT that keeps a jitdump file. It runs `first`, moves it and runs it again, and then runs
// `second` in the old place. Each takes a third of the time.
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cpu_clock.h"
#include "keep.h"

// It keeps a frame pointer, and counts its argument down.
#ifdef __x86_64__
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
                                     0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400,
                                0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

struct record {
  uint32_t kind, bytes;
  uint64_t time;
  uint32_t pid, tid;
};

static int dump;

static void put(const void* bytes, size_t count) {
  if (write(dump, bytes, count) != (ssize_t)count) abort();
}

static void begin_record(uint32_t kind, size_t bytes) {
  const struct record record = {kind, sizeof(record) + bytes, 0, getpid(), getpid()};
  put(&record, sizeof(record));
}

static void note_load(const char* name, const char* start, uint64_t index) {
  const uint64_t fields[] = {(uint64_t)start, (uint64_t)start, sizeof(code), index};
  begin_record(0, sizeof(fields) + strlen(name) + 1 + sizeof(code));
  put(fields, sizeof(fields));
  put(name, strlen(name) + 1);
  put(code, sizeof(code));
}

static void note_move(const char* from, const char* to, uint64_t index) {
  const uint64_t fields[] = {(uint64_t)to, (uint64_t)from, (uint64_t)to, sizeof(code), index};
  begin_record(1, sizeof(fields));
  put(fields, sizeof(fields));
}

static inline __attribute__((always_inline)) void run(char* start) {
  memcpy(start, code, sizeof(code));
  __builtin___clear_cache(start, start + sizeof(code));
  for (const int64_t end = cpu_clock_ns() + 900000000; cpu_clock_ns() < end;)
    ((void (*)(long))start)(1000000);
}

KEEP void before_move(char* start) { run(start); }
KEEP void after_move(char* start) { run(start); }
KEEP void in_old_place(char* start) { run(start); }

int main(void) {
  char path[32];
  snprintf(path, sizeof(path), "jit-%d.dump", getpid());
  dump = open(path, O_CREAT | O_RDWR, 0644);
  const uint32_t header[10] = {0x4a695444, 1, sizeof(header), EM_NONE, 0, getpid()};
  put(header, sizeof(header));
  // This mapping is what tells a profiler of the file.
  if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0) == MAP_FAILED) abort();
  char* memory =
      mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  note_load("first", memory, 1);
  before_move(memory);
  note_move(memory, memory + 1024, 1);
  after_move(memory + 1024);
  note_load("second", memory, 2);
  in_old_place(memory);
  return 0;
}

// A target for uprobes, whose processes and code do awkward things. It calls `work` a known number
// of times.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "keep.h"

// It has a page to itself, so that the page can be moved while other code runs.
#define PAGE 65536
KEEP __attribute__((aligned(PAGE), section("moved"))) int work(int value) {
  volatile int kept[] = {value, 0x1234, 0x56789a};
  return (kept[0] * 3 + 1) * (kept[1] + kept[2] != 0);
}
__asm__(".pushsection moved, \"ax\"; .subsection 1; .balign 65536; .space 4; .popsection");

static void call(int times) {
  for (int i = 0; i < times; i++) {
    if (work(i) != i * 3 + 1) abort();
  }
}

static void* new_pages(void* place, int protection) {
  return mmap(place, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1,
              0);
}

static void wait_for_file(const char* name) {
  while (access(name, F_OK) != 0) usleep(5000);
}

static pthread_barrier_t all_ready;

static void* run_copy(void* copy) {
  pthread_barrier_wait(&all_ready);
  if (((int (*)(int))copy)(2) != 7) abort();
  return NULL;
}

// No system call comes between the making of this copy and its use.
static void run_copy_at_once(int thread_count) {
  char* copy = new_pages(NULL, PROT_READ | PROT_WRITE | PROT_EXEC);
  pthread_t threads[thread_count];
  pthread_barrier_init(&all_ready, NULL, thread_count);
  memcpy(copy, (char*)work, PAGE);
  __builtin___clear_cache(copy, copy + PAGE);
  for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, run_copy, copy);
  for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
}

// Among these are the ways of V8, of Node and PHP, and of libhugetlbfs.
static void move_code(const char* how) {
  char* code = (char*)work;
  char* copy = new_pages(NULL, PROT_READ | PROT_WRITE);
  if (!strcmp(how, "malloc")) copy = malloc(PAGE);
  memcpy(copy, code, PAGE);
  if (!strcmp(how, "elsewhere") || !strcmp(how, "later")) {
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(copy, copy + PAGE);
    if (*how == 'l') {
      fclose(fopen("copied", "w"));
      wait_for_file("go");
    }
    if (((int (*)(int))copy)(2) != 7) abort();
  } else if (!strcmp(how, "mremap")) {
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code);
  } else if (!strcmp(how, "mmap") || !strcmp(how, "malloc")) {
    memcpy(new_pages(code, PROT_READ | PROT_WRITE | PROT_EXEC), copy, PAGE);
  } else {
    const int file = memfd_create("code", 0);
    if (write(file, copy, PAGE) != PAGE) abort();
    munmap(copy, PAGE);
    munmap(code, PAGE);
    if (mmap(code, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) != code) abort();
  }
  __builtin___clear_cache(code, code + PAGE);
}

// `hooked` adds 8. A library would find the length of its first instructions by decoding them.
#ifdef __x86_64__
#define PROLOGUE_BYTES 13
__asm__(
    ".pushsection .text.hooked, \"ax\"; .balign 65536; .globl hooked; .type hooked, @function; "
    "hooked:"
    "push %rbp; mov %rsp, %rbp; push %rbx; mov %edi, %ebx; lea 7(%rbx), %eax; add $1, %eax;"
    "pop %rbx; pop %rbp; ret; .size hooked, . - hooked; .balign 65536; .popsection");

static void write_jump(char* from, const void* to) {
  const unsigned char through_r11[] = {0x49, 0xbb, [10] = 0x41, 0xff, 0xe3};
  memcpy(from, through_r11, sizeof(through_r11));
  memcpy(from + 2, &to, 8);
}
#else
#define PROLOGUE_BYTES 16
__asm__(
    ".pushsection .text.hooked, \"ax\"; .balign 65536; .globl hooked; .type hooked, %function; "
    "hooked:"
    "add w1, w0, 1; add w2, w1, 2; add w3, w2, 4; add w0, w3, 1;"
    "ret; .size hooked, . - hooked; .balign 65536; .popsection");

static void write_jump(char* from, const void* to) {
  const unsigned through_x16[] = {0x58000050, 0xd61f0200};
  memcpy(from, through_x16, sizeof(through_x16));
  memcpy(from + 8, &to, 8);
}
#endif
int hooked(int value);
static char* trampoline;

static int replacement(int value) { return ((int (*)(int))trampoline)(value) + 100; }

static void write_prologue(const char* bytes) {
  memcpy((char*)hooked, bytes, PROLOGUE_BYTES);
  __builtin___clear_cache((char*)hooked, (char*)hooked + PROLOGUE_BYTES);
  mprotect((char*)hooked, PAGE, PROT_READ | PROT_EXEC);
}

// Some libraries read the function before they make it writable, and some after.
static void hook(int reads_first) {
  char* saved = malloc(PROLOGUE_BYTES);
  char jump[PROLOGUE_BYTES];
  trampoline = new_pages(NULL, PROT_READ | PROT_WRITE | PROT_EXEC);
  if (!reads_first) mprotect((char*)hooked, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  memcpy(trampoline, memcpy(saved, (char*)hooked, PROLOGUE_BYTES), PROLOGUE_BYTES);
  write_jump(trampoline + PROLOGUE_BYTES, (char*)hooked + PROLOGUE_BYTES);
  __builtin___clear_cache(trampoline, trampoline + PAGE);
  if (reads_first) mprotect((char*)hooked, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  write_jump(jump, replacement);
  write_prologue(jump);
  // This splits the mapping, at which the kernel puts in the breakpoints again.
  mprotect((char*)hooked + PAGE / 2, PAGE / 2, PROT_READ);
  fclose(fopen("hooked", "w"));
  do {
    if (hooked(1) != 109) abort();
  } while (usleep(5000) == 0 && access("go", F_OK) != 0);
  mprotect((char*)hooked, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  write_prologue(saved);
  if (hooked(1) != 9) abort();
}

// The shortest hook is one near jump. Its bytes may be kept in a variable, behind a pointer, or
// beside the function's address. The decoys have the same bytes, but for no such purpose.
#ifdef __x86_64__
#define JUMP_BYTES 5
#else
#define JUMP_BYTES 4
#endif
static char saved_statically[JUMP_BYTES];

static int replace_all(int value) { return value + 200; }

static KEEP void copy_prologue(char* to) { memcpy(to, (char*)hooked, JUMP_BYTES); }

static void write_near_jump(void) {
  const int distance = (int)((char*)replace_all - (char*)hooked);
#ifdef __x86_64__
  const unsigned long jump = 0xe9 | (unsigned long)(distance - JUMP_BYTES) << 8;
#else
  const unsigned jump = 0x14000000 | (distance / 4 & 0x3ffffff);
#endif
  memcpy((char*)hooked, &jump, JUMP_BYTES);
}

static void call_hooked(int expected) {
  __builtin___clear_cache((char*)hooked, (char*)hooked + JUMP_BYTES);
  if (hooked(1) != expected) abort();
}

// The decoys lie at an offset that is read anew each time, so that no pointer to them is kept.
static volatile size_t decoy_offset = 20000;

static KEEP unsigned char first_byte_of_decoy(const char* page) { return page[decoy_offset]; }

static KEEP void make_decoy(char* page) {
  for (int i = 0; i < PROLOGUE_BYTES; i++) page[decoy_offset + i] = ((volatile char*)hooked)[i];
}

static void hook_briefly(const char* where) {
  struct record {
    void* function;
    char saved[JUMP_BYTES];
  }* record = calloc(1, 1024);
  const int all_access = PROT_READ | PROT_WRITE | PROT_EXEC;
  char* decoys[] = {new_pages(NULL, PROT_READ | PROT_WRITE), new_pages(NULL, all_access),
                    mmap(NULL, PAGE, all_access, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
  char* behind_pointer = new_pages(NULL, PROT_READ | PROT_WRITE);
  const unsigned char breakpoint = *(volatile unsigned char*)hooked;
  for (int i = 0; i < 3; i++) make_decoy(decoys[i]);
  *(void* volatile*)&record->function = hooked;
  copy_prologue(record->saved);
  copy_prologue(behind_pointer);
  copy_prologue(saved_statically);
  mprotect((char*)hooked, PAGE, all_access);
  write_near_jump();
  call_hooked(201);
  fclose(fopen("hooked", "w"));
  wait_for_file("go");
  if (!strcmp(where, "record")) memcpy((char*)hooked, record->saved, JUMP_BYTES);
  if (!strcmp(where, "pointer")) memcpy((char*)hooked, behind_pointer, JUMP_BYTES);
  if (!strcmp(where, "static")) memcpy((char*)hooked, saved_statically, JUMP_BYTES);
  call_hooked(9);
  for (int i = 0; i < 3; i++)
    puts(first_byte_of_decoy(decoys[i]) == breakpoint ? "kept" : "changed");
}

static int takes_turns;

// Each of ten children makes 10 calls at once, half of them after an exec. So does a grandchild.
static void* fork_children(void* program) {
  for (int child = 0; child < 10; child++) {
    if (takes_turns) wait(NULL);
    if (fork() != 0) continue;
    if (fork() != 0) wait(NULL);
    if (child % 2) execl(program, program, "calls", "10", NULL);
    call(10);
    _exit(0);
  }
  while (wait(NULL) > 0) continue;
  return NULL;
}

static void* fork_when_told(void* program) {
  wait_for_file("go");
  return fork_children(program);
}

static void* outlive_main(void* unused) {
  usleep(300000);
  call(50);
  return unused;
}

static void* exec_again(void* program) {
  execl(program, program, "calls", "50", NULL);
  return NULL;
}

// A breakpoint shows as a difference between the code and its file.
static int is_probed(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  unsigned long start = 0;
  unsigned long end = 0;
  unsigned long offset = 0;
  while (fscanf(maps, "%lx-%lx %*s %lx%*[^\n]", &start, &end, &offset) == 3 &&
         (unsigned long)work >= end)
    continue;
  fclose(maps);
  FILE* file = fopen("/proc/self/exe", "r");
  fseek(file, (long)((unsigned long)work - start + offset), SEEK_SET);
  const int first_byte = fgetc(file);
  fclose(file);
  return first_byte != *(const volatile unsigned char*)work;
}

int main(int count, char** words) {
  const char* mode = count > 1 ? words[1] : "";
  pthread_t thread;
  if (!strcmp(mode, "calls")) call(atoi(words[2]));
  takes_turns = !strcmp(mode, "family-in-turn");
  if (!strcmp(mode, "family") || takes_turns) fork_children(words[0]);
  if (!strcmp(mode, "moves")) {
    while (!is_probed()) usleep(5000);
    call(5);
    move_code(words[2]);
    call(5);
  }
  if (!strcmp(mode, "hooks")) {
    while (count > 3 && !is_probed()) usleep(5000);
    hook(!strcmp(words[2], "first"));
  }
  if (!strcmp(mode, "hooks-briefly")) {
    while (!is_probed()) usleep(5000);
    hook_briefly(words[2]);
  }
  if (!strcmp(mode, "runs-copy")) run_copy_at_once(atoi(words[2]));
  if (!strcmp(mode, "strays")) {
    while (!is_probed()) usleep(5000);
    prctl(PR_SET_NAME, "stray");
    if (!strcmp(words[2], "hooks")) hook(1);
    if (!strcmp(words[2], "later")) move_code("later");
  }
  if (!strcmp(mode, "tells")) printf("%s\n", is_probed() ? "probed" : "clean");
  if (!strcmp(mode, "serves")) {
    prctl(PR_SET_NAME, "server");
    pthread_create(&thread, NULL, fork_when_told, words[0]);
    while (!is_probed()) usleep(5000);
    fclose(fopen("probed", "w"));
    pthread_join(thread, NULL);
  }
  if (!strcmp(mode, "joins")) {
    prctl(PR_SET_NAME, "probed");
    while (!is_probed()) usleep(5000);
  }
  if (!strcmp(mode, "waits")) {
    while (!is_probed()) usleep(5000);
    sleep(1);
  }
  if (!strcmp(mode, "leaves")) {
    while (is_probed()) usleep(5000);
  }
  if (!strcmp(mode, "outlives") || !strcmp(mode, "execs")) {
    pthread_create(&thread, NULL, *mode == 'o' ? outlive_main : exec_again, words[0]);
    pthread_exit(NULL);
  }
  return 0;
}

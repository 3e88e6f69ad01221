// A target for uprobes, whose processes and code do awkward things. It calls `work` a known number
// of times.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hooking.h"
#include "keep.h"
#include "pages.h"

// It has a page to itself, so that the page can be moved while other code runs.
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

static void* work_as(void* name) {
  prctl(PR_SET_NAME, name);
  call(10);
  return NULL;
}

// Twenty threads, and then twenty children, make 10 calls as soon as they have the name. Some of
// the pauses are long enough for the process to leave the target in between.
static void take_name_in_turn(char* name) {
  for (int turn = 0; turn < 20; turn++) {
    pthread_t thread;
    pthread_create(&thread, NULL, work_as, name);
    pthread_join(thread, NULL);
    usleep(turn * 3000);
  }
  for (int turn = 0; turn < 20; turn++) {
    if (fork() == 0) _exit(work_as(name) != NULL);
    wait(NULL);
  }
}

static void* work_once_named(void* unused) {
  char name[16] = "";
  while (strcmp(name, "joiner") != 0) prctl(PR_GET_NAME, name);
  call(10);
  return unused;
}

// The thread that gets the name is not the one that gives it, and does not wait for that one.
static void name_another_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, work_once_named, NULL);
  usleep(20000);
  pthread_setname_np(thread, "joiner");
  pthread_join(thread, NULL);
}

// Twenty children move to the cgroup, and twenty are born in it. Each makes 10 calls at once.
static void enter_in_turn(const char* cgroup) {
  const int folder = open(cgroup, O_DIRECTORY);
  for (int turn = 0; turn < 40; turn++) {
    struct clone_args how = {
        .flags = turn % 2 ? CLONE_INTO_CGROUP : 0, .exit_signal = SIGCHLD, .cgroup = folder};
    if (syscall(SYS_clone3, &how, sizeof(how)) == 0) {
      if (how.flags == 0 && write(openat(folder, "cgroup.procs", O_WRONLY), "0", 1) != 1) abort();
      call(10);
      _exit(0);
    }
    wait(NULL);
  }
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
static int has_breakpoint(int (*function)(int)) {
  FILE* maps = fopen("/proc/self/maps", "r");
  unsigned long start = 0;
  unsigned long end = 0;
  unsigned long offset = 0;
  while (fscanf(maps, "%lx-%lx %*s %lx%*[^\n]", &start, &end, &offset) == 3 &&
         (unsigned long)function >= end)
    continue;
  fclose(maps);
  FILE* file = fopen("/proc/self/exe", "r");
  fseek(file, (long)((unsigned long)function - start + offset), SEEK_SET);
  const int first_byte = fgetc(file);
  fclose(file);
  return first_byte != *(const volatile unsigned char*)function;
}

static int is_probed(void) { return has_breakpoint(work); }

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
  if (!strcmp(mode, "hooks-decoded")) hook_after_decoding();
  if (!strcmp(mode, "hooks-short")) hook_short_function();
  if (!strcmp(mode, "runs-copy")) run_copy_at_once(atoi(words[2]));
  if (!strcmp(mode, "hooks-slowly")) {
    mprotect((char*)hooked, PAGE, PROT_READ | PROT_WRITE | (count > 2 ? PROT_EXEC : 0));
    fclose(fopen("writable", "w"));
    wait_for_file("attached");
    hook(1);
  }
  if (!strcmp(mode, "strays")) {
    // The first breakpoint is in well before the agent has finished probing this process.
    while (count > 3 ? !has_breakpoint(hooked) : !is_probed() && usleep(5000) == 0) continue;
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
  if (!strcmp(mode, "takes-name")) take_name_in_turn(words[2]);
  if (!strcmp(mode, "gives-name")) name_another_thread();
  if (!strcmp(mode, "enters")) enter_in_turn(words[2]);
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

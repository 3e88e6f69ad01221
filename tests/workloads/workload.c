// Programs whose truth is known: workload MODE AMOUNT. What a mode measures of itself, it prints.
#define _GNU_SOURCE
#include <linux/bpf.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cpu_clock.h"

#define KEEP __attribute__((noinline))
#define MS 1000000L

static volatile long sink;
static long amount;

static inline __attribute__((always_inline)) long now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

KEEP void spin(long ns) {
  const long end = cpu_clock_ns() + ns;
  while (cpu_clock_ns() < end) {
    for (int i = 0; i < 20000; i++) sink = i;
  }
}

KEEP long fault(long ns) {
  enum { kPages = 16 };
  static char* memory;
  const long bytes = (long)kPages * getpagesize();
  if (!memory) memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  long faults = 0;
  for (const long end = now(CLOCK_MONOTONIC) + ns; now(CLOCK_MONOTONIC) < end; faults += kPages) {
    for (long offset = 0; offset < bytes; offset += bytes / kPages)
      ((volatile char*)memory)[offset] = 1;
    madvise(memory, bytes, MADV_DONTNEED);
  }
  return faults;
}

KEEP void alternate(void) {
  long faults = 0;
  while (faults < amount) {
    faults += fault(MS / 10);
    spin(MS / 10);
  }
  printf("%ld\n", faults);
}

KEEP void faults_of(long count) {
  while (count > 0) count -= fault(MS / 100);
}
KEEP void first_phase(void) { faults_of(amount); }
KEEP void second_phase(void) { faults_of(amount); }
KEEP void third_phase(void) { faults_of(2 * amount); }

KEEP void phases(void) {
  first_phase();
  second_phase();
  third_phase();
}

KEEP void bursts(void) {
  for (long i = 0; i < amount; i++) {
    fault(MS / 20);
    usleep(20000);
  }
}

// Takes `amount` faults at once, below a frame that makes each copy of the stack large.
KEEP void deep_burst(void) {
  volatile unsigned char block[20000];
  block[0] = 1;
  for (long faults = 0; faults < amount;) faults += fault(MS / 10);
  sink = block[0];
}

KEEP void doze(void) {
  for (int i = 0; i < 10; i++) {
    spin(amount * MS / 10);
    usleep(amount * 500);
  }
  printf("%ld\n", (long)cpu_clock_ns());
}

KEEP void user_and_kernel(void) {
  static char block[1 << 20];
  spin(amount * MS);
  FILE* zeroes = fopen("/dev/zero", "r");
  for (const long end = cpu_clock_ns() + amount * MS; cpu_clock_ns() < end;) {
    sink = read(fileno(zeroes), block, sizeof(block));
  }
}

KEEP void by_page_fault(volatile char* page) { sink = (unsigned char)*page; }
KEEP void by_system_call(void* page) { madvise(page, 1, MADV_DONTNEED); }

// Enters the kernel in two ways by turns.
KEEP void enter_kernel(void) {
  char* page = mmap(0, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (const long end = cpu_clock_ns() + amount * MS; cpu_clock_ns() < end;) {
    for (int i = 0; i < 10000; i++) {
      by_page_fault(page);
      by_system_call(page);
    }
  }
}

KEEP void recurse(long depth, long ns) {
  depth > 1 ? recurse(depth - 1, ns) : spin(ns);
  sink = depth;
}

KEEP void deep(void) { recurse(300, amount * MS); }
KEEP void too_deep(void) { recurse(2000, amount * MS); }
KEEP void many_stacks(void) {
  for (long i = 0; i < amount; i++) recurse(i % 100, MS);
}

KEEP void* in_thread(void* name) {
  prctl(PR_SET_NAME, name);
  spin(amount * MS);
  return NULL;
}

KEEP void threads(void) {
  pthread_t first, second;
  pthread_create(&first, NULL, in_thread, "io-1");
  pthread_create(&second, NULL, in_thread, "io-2");
  in_thread("a;b \x1b[m\n\xff");
  pthread_join(first, NULL);
  pthread_join(second, NULL);
}

KEEP void children(void) {
  for (long i = 0; i < amount / 10; i++) {
    if (fork() == 0) execl("/proc/self/exe", "workload", "plain", "10", NULL);
    wait(NULL);
  }
}

KEEP void handler(int number) { spin(amount * MS); }
KEEP void signalled(void) {
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
}

KEEP void large_frame(void) {
  volatile char block[300000];
  _Alignas(256) volatile char realigned[amount % 7 + 64];
  block[0] = realigned[0] = 1;
  spin(amount * MS);
  sink = block[0] + realigned[0];
}

// Keeps a BPF program busy, which is gone by the time that its frames are named.
KEEP void socket_filter(void) {
  static struct bpf_insn code[2000];
  for (int i = 0; i < 1999; i++)
    code[i] = (struct bpf_insn){BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_prandom_u32};
  code[1999].code = BPF_JMP | BPF_EXIT;
  static union bpf_attr load = {
      .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2000, .prog_name = "busy_filter"};
  load.insns = (long)code;
  load.license = (long)"Dual MIT/GPL";
  const int program = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
  int ends[2];
  socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
  setsockopt(ends[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof(program));
  for (char byte = 0; cpu_clock_ns() < amount * MS; recv(ends[1], &byte, 1, MSG_DONTWAIT)) {
    send(ends[0], &byte, 1, 0);
  }
}

// Each turn of the loop is two instructions.
#ifdef __aarch64__
#define TURNS(count) asm volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(count)::"cc")
void through_assembly(long ns) { spin(ns); }
#else
#define TURNS(count) asm volatile("1: dec %0; jnz 1b" : "+r"(count)::"cc")
// Its CFA is in r12 and then behind a pointer, as in cryptographic libraries.
void through_assembly(long ns);
asm(".text; .globl through_assembly; .type through_assembly, @function; through_assembly:\n"
    ".cfi_startproc; push %r12; .cfi_def_cfa_offset 16; .cfi_offset %r12, -16\n"
    "mov %rsp, %r12; .cfi_def_cfa_register %r12; sub $200, %rsp; and $-64, %rsp\n"
    "push %rdi; push %r12; call spin; mov 8(%rsp), %rdi\n"
    ".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 16; xor %r12, %r12; call spin\n"
    "pop %rsp; .cfi_def_cfa %rsp, 16; pop %r12; .cfi_def_cfa_offset 8; ret; .cfi_endproc\n"
    ".size through_assembly, . - through_assembly");

// Its CFA is in rax, which it knows that its callee leaves alone.
void trusting(long turns);
asm(".type count_down, @function; count_down: .cfi_startproc; 1: dec %rdi; jnz 1b; ret\n"
    ".cfi_endproc; .size count_down, . - count_down\n"
    ".globl trusting; .type trusting, @function; trusting: .cfi_startproc\n"
    "mov %rsp, %rax; .cfi_def_cfa_register %rax; sub $200, %rsp; and $-64, %rsp; call count_down\n"
    "mov %rax, %rsp; .cfi_def_cfa_register %rsp; ret; .cfi_endproc; .size trusting, . - trusting");

KEEP void scratch_register(void) {
  for (const int64_t end = cpu_clock_ns() + amount * MS; cpu_clock_ns() < end;) trusting(1000000);
}
#endif

KEEP void assembly(void) { through_assembly(amount * MS / 2); }
KEEP void plain(void) {
  cpu_clock_ns();  // Opening the clock takes time that it cannot measure, so keep that out of spin.
  spin(amount * MS);
}
KEEP void shorter(long count) { TURNS(count); }
KEEP void longer(long count) {
  count *= 3;
  TURNS(count);
}

// `amount` million instructions in one function, and three times that in the other.
KEEP void known_lengths(void) {
  for (int i = 0; i < 4; i++) {
    shorter(amount * 125000);
    longer(amount * 125000);
  }
}

#define MODE(name) \
  { #name, name }

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } modes[] = {
      MODE(plain),
      MODE(socket_filter),
      MODE(bursts),
      MODE(phases),
      MODE(deep_burst),
      MODE(alternate),
      MODE(doze),
      MODE(user_and_kernel),
      MODE(deep),
      MODE(too_deep),
      MODE(many_stacks),
      MODE(threads),
      MODE(children),
      MODE(signalled),
      MODE(large_frame),
      MODE(assembly),
      MODE(known_lengths),
      MODE(enter_kernel),
#ifdef __x86_64__
      MODE(scratch_register),
#endif
  };
  for (size_t i = 0; argc == 3 && i < sizeof(modes) / sizeof(modes[0]); i++) {
    if (strcmp(argv[1], modes[i].name) != 0) continue;
    amount = strtol(argv[2], NULL, 10);
    modes[i].run();
    return 0;
  }
  return 2;
}

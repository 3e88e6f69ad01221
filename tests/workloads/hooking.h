// The ways in which hooking libraries read and overwrite a function, for the workload `probed`.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "keep.h"
#include "pages.h"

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

static void write_near_jump(char* from, const char* to) {
#ifdef __x86_64__
  const unsigned long jump = 0xe9 | (unsigned long)(to - from - JUMP_BYTES) << 8;
#else
  const unsigned jump = 0x14000000 | ((to - from) / 4 & 0x3ffffff);
#endif
  memcpy(from, &jump, JUMP_BYTES);
  __builtin___clear_cache(from, from + JUMP_BYTES);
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
  write_near_jump((char*)hooked, (char*)replace_all);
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

// Each of these adds 8, and begins in a way that misleads a decoder once its first byte is a
// breakpoint. `misread_bytes` are as many as funchook then moves, with no operand adjusted.
#define MISREAD(name, code)                                                                   \
  int name(int value);                                                                        \
  __asm__(".pushsection .text.misread, \"ax\"; .balign 65536; .globl " #name "; .type " #name \
          ", STT_FUNC;" #name ":" code "; ret; .size " #name ", . - " #name                   \
          "; .balign 65536; .popsection")
#ifdef __x86_64__
#define AND_MORE "; add $0x1000, %eax; sub $0x1000, %eax"
MISREAD(cut_in_two, "test %edi, %edi; lea 8(%rdi), %eax" AND_MORE);
MISREAD(loads_nearby, "mov eight(%rip), %eax; add %edi, %eax");
MISREAD(branches, "test %edi, %edi; jne 1f; nop; ud2; 1: lea 8(%rdi), %eax");
MISREAD(loads_number, "mov $8, %eax; add %edi, %eax");
MISREAD(lands_and_saves, "endbr64; push %r15; lea 8(%rdi), %eax; pop %r15");
MISREAD(lands, "endbr64; push %rbx; lea 8(%rdi), %eax; pop %rbx");
static int (*const misread[])(int) = {cut_in_two,   loads_nearby,    branches,
                                      loads_number, lands_and_saves, lands};
static const int misread_bytes[] = {7, 6, 5, 5, 5, 5};
#else
MISREAD(loads_nearby, "adrp x1, eight; ldr w1, [x1, :lo12:eight]; add w0, w0, w1");
MISREAD(adds, "add w0, w0, 8");
MISREAD(branches, "cbnz w0, 1f; udf 0; 1: add w0, w0, 8");
static int (*const misread[])(int) = {loads_nearby, adds, branches};
static const int misread_bytes[] = {4, 4, 4};
#endif
__attribute__((used, visibility("hidden"))) const int eight = 8;

// As funchook does, it reads all the functions before it changes one. As Frida does, it keeps the
// saved bytes away from the record that points to them.
static void hook_after_decoding(void) {
  char* volatile first = (char*)misread[0];
  char* slot = new_pages(first - (2 << 20), PROT_READ | PROT_WRITE | PROT_EXEC);
  const int count = sizeof(misread_bytes) / sizeof(*misread_bytes);
  // In memory it has zeroes and then a breakpoint, as a probed function has after its padding.
  const unsigned long lookalike = 0x564420cc0000;
  struct record {
    char *function, *trampoline, *saved;
    volatile unsigned long other_pointer;
  }* volatile hooks = calloc(count, sizeof(struct record));
  for (int i = 0; i < count; i++, slot += 64) {
    char* function = hooks[i].function = (char*)misread[i];
    hooks[i].saved = memcpy(new_pages(NULL, PROT_READ | PROT_WRITE), function, JUMP_BYTES);
    hooks[i].other_pointer = lookalike;
    hooks[i].trampoline = memcpy(slot, function, misread_bytes[i]);
    write_near_jump(slot + misread_bytes[i], function + misread_bytes[i]);
  }
  for (int i = 0; i < count; i++) {
    mprotect(hooks[i].function, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    write_near_jump(hooks[i].function, (char*)replacement);
    if (hooks[i].other_pointer != lookalike) abort();
    trampoline = hooks[i].trampoline;
    printf("%d ", misread[i](1));
    memcpy(hooks[i].function, hooks[i].saved, JUMP_BYTES);
    __builtin___clear_cache(hooks[i].function, hooks[i].function + JUMP_BYTES);
    printf("%d\n", misread[i](1));
  }
}

// The saved bytes of so short a function have its return instruction, and padding after that.
#ifdef __x86_64__
MISREAD(is_short, "lea 8(%rdi), %eax; ret; .fill 12, 1, 0xcc");
#else
MISREAD(is_short, "add w0, w0, 8; ret; nop; nop");
#endif

static void hook_short_function(void) {
  struct record {
    char* function;
    char saved[PROLOGUE_BYTES];
  }* volatile record = malloc(sizeof(struct record));
  record->function = (char*)is_short;
  memcpy(record->saved, record->function, PROLOGUE_BYTES);
  mprotect(record->function, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  write_near_jump(record->function, (char*)replace_all);
  printf("%d ", is_short(1));
  memcpy(record->function, record->saved, PROLOGUE_BYTES);
  __builtin___clear_cache(record->function, record->function + PROLOGUE_BYTES);
  printf("%d\n", is_short(1));
}

// Functions that end in unusual ways, for `trace`: exits MODE. Build it with -O2.
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "keep.h"

static volatile int sink;
static ucontext_t first, second;

extern "C" KEEP void touch() {
  const long page = getpagesize();
  auto* memory = static_cast<volatile char*>(
      mmap(nullptr, 50 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (long index = 0; index < 50; ++index) memory[index * page] = 1;
}

extern "C" KEEP void check(bool fails) {
  if (fails) throw 1;
}

extern "C" KEEP void jumps_to_touch() { touch(); }
extern "C" KEEP void jumps_to_check(bool fails) { check(fails); }
extern "C" KEEP void jumps_to_libc() { usleep(1); }
extern "C" KEEP void jumps_by_pointer(pid_t (*function)()) { function(); }

extern "C" KEEP int choose(int which) {
  switch (which) {
    case 0:
      return sink + 3;
    case 1:
      return sink * 7;
    case 2:
      return sink ^ 9;
    case 3:
      return sink - 11;
    case 4:
      return sink << 2;
    case 5:
      return sink | 64;
    default:
      return 0;
  }
}

extern "C" KEEP void yield(ucontext_t* from, ucontext_t* to) {
  swapcontext(from, to);
  sink = 1;
}

static void Throw() {
  for (int turn = 0; turn < 30; ++turn) {
    try {
      check(turn % 3 == 1);
    } catch (int) {
      touch();
    }
  }
}

// From one place, it calls a function that jumps to `check` and throws, and then `check` itself.
static void Abandon() {
  static void (*volatile callee)(bool);
  static volatile int turns = 20;
  for (int turn = 0; turn < turns; ++turn) {
    callee = turn % 2 == 0 ? jumps_to_check : check;
    try {
      callee(turn % 2 == 0);
    } catch (int) {
      touch();
    }
  }
}

static void Jump() {
  // Through a pointer, only its own return instructions can end a call of `choose`.
  int (*volatile chooser)(int) = choose;
  for (int turn = 0; turn < 10; ++turn) {
    jumps_to_touch();
    jumps_to_libc();
    jumps_by_pointer(getpid);
    chooser(turn);
  }
}

static void SwitchStacks() {
  static std::array<char, 1 << 16> stack;
  getcontext(&second);
  second.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  makecontext(
      &second,
      [] {
        for (;;) yield(&second, &first);
      },
      0);
  for (int turn = 0; turn < 10; ++turn) yield(&first, &second);
}

int main(int /*count*/, char** words) {
  const std::string_view mode = words[1];
  if (mode == "throws") Throw();
  if (mode == "abandons") Abandon();
  if (mode == "jumps") Jump();
  if (mode == "coroutines") SwitchStacks();
  for (; mode == "for_ever"; usleep(20'000)) Throw();
}

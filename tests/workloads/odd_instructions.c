// x86-64 functions with places that a probe would harm. It fails if `pick` gives a wrong result.

// The table's second offset is 0xc3, which is also a return instruction.
__asm__(
    ".text\n"
    ".type pick, @function\n"
    "pick: lea 1f(%rip), %rax; movslq (%rax,%rdi,4), %rdx; add %rdx, %rax; jmp *%rax\n"
    "1: .long 2f - 1b, 3f - 1b, 2f - 1b\n"
    "2: mov $1, %eax; ret\n"
    ".org 1b + 0xc3, 0x90\n"
    "3: mov $2, %eax; ret\n"
    ".size pick, . - pick\n");

// Only the instruction after the call could tell when `leaves` has returned.
__asm__(
    ".type bits_of, @function\n"
    "bits_of: vmovq %xmm0, %rax; ret\n"
    ".size bits_of, . - bits_of\n"
    ".type leaves, @function\n"
    "leaves: jmp *%rdi\n"
    ".size leaves, . - leaves\n"
    ".type calls_leaves, @function\n"
    "calls_leaves: call leaves; vmovq %xmm0, %rax; ret\n"
    ".size calls_leaves, . - calls_leaves\n");

int pick(long index);

int main(void) {
  int sum = 0;
  for (int turn = 0; turn < 10; turn++) sum += pick(turn % 2);
  return sum == 15 ? 0 : 1;
}

// A program for the gate's benchmark. One function waits for memory, and one computes.
// `gated MEMORY COMPUTING` does each in percent of the usual; `gated` alone is a busy neighbour.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "keep.h"

#define WORDS (2 << 20)
static uint32_t next[WORDS];
static uint8_t traffic[2][64 << 20];
static volatile uint64_t sink;

KEEP void chases(long steps) {
  uint32_t at = 0;
  while (steps-- > 0) at = next[at];
  sink = at;
}

KEEP void computes(long steps) {
  uint64_t value = 1;
  while (steps-- > 0) value = value * 6364136223846793005 + (value >> 29);
  sink = value;
}

// It works and rests by turns, each for up to a few seconds.
static void be_a_neighbour(void) {
  for (;;) {
    for (const time_t end = time(NULL) + random() % 4; time(NULL) < end;
         sink = traffic[0][sink % 9])
      memcpy(traffic[0], memset(traffic[1], (int)sink, sizeof(traffic[1])), sizeof(traffic[0]));
    usleep(random() % 2000000);
  }
}

int main(int count, char** words) {
  if (count < 3) be_a_neighbour();
  for (uint32_t index = 0; index < WORDS; index++)
    next[index] = (index * 1664525 + 1013904223) % WORDS;
  chases(atol(words[1]) * 40000);
  computes(atol(words[2]) * 800000);
}

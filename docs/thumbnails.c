// The program of the tutorial. It makes 300 thumbnails, and is slower than it should be.
#include <stdio.h>
#include <stdlib.h>

enum { kPixels = 40 << 20, kRow = 4096 };

__attribute__((noinline)) void decode(char* image, int number) {
  for (long pixel = 0; pixel < kPixels; pixel += kRow) image[pixel] = (char)(pixel / kRow + number);
}

__attribute__((noinline)) unsigned long shrink(const char* image) {
  unsigned long sum = 0;
  for (long pixel = 0; pixel < kPixels; pixel += kRow) {
    for (int round = 0; round < 200; round++) sum = sum * 31 + image[pixel];
  }
  return sum;
}

int main(void) {
  unsigned long sum = 0;
#ifdef FIXED
  char* image = malloc(kPixels);
#endif
  for (int number = 0; number < 300; number++) {
#ifndef FIXED
    char* image = malloc(kPixels);
#endif
    decode(image, number);
    sum += shrink(image);
#ifndef FIXED
    free(image);
#endif
  }
  fprintf(stderr, "checksum %lu\n", sum);
}

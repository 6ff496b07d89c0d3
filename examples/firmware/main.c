#include <stdio.h>

#include "keywords/model_pte.h"

// Firmware would hand the array to ExecuTorch's BufferDataLoader.
int main(void) {
  printf("A program of %zu bytes, in the format %.4s\n", sizeof model_pte,
         (const char*)model_pte + 4);
  return 0;
}

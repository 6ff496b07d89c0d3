// The graph reader, in each of its forms, and the compiler behind it.

#include <cstdint>

#include "tests/fuzz/compile_anything.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  nforge::core::CompileAnything({reinterpret_cast<const char*>(data), size}, size);
  return 0;
}

// The .tflite reader, and all that the compiler does with what it reads.

#include <cstdint>

#include "core/inspect/inspect.h"
#include "tests/fuzz/compile_anything.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  if (!nforge::core::IsLiteRt(file)) return -1;
  nforge::core::Inspect(file).IgnoreError();
  nforge::core::CompileAnything(file, size / 4 + data[size - 1]);
  return 0;
}

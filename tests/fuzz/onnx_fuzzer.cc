// The ONNX reader, and all that the compiler does with what it reads.

#include <cstdint>

#include "core/frontend/onnx/onnx.h"
#include "core/inspect/inspect.h"
#include "tests/fuzz/compile_anything.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  if (!nforge::core::IsOnnx(file)) return -1;
  nforge::core::Inspect(file).IgnoreError();
  // The file stands in for its own external data.
  auto bytes = nforge::SharedBytes::Borrow(file);
  nforge::core::onnx::WithExternalData(bytes.view(), [&bytes](const std::string&) {
    return bytes;
  }).IgnoreError();
  nforge::core::CompileAnything(file, size);
  return 0;
}

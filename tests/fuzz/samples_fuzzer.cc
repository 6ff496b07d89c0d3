// The reader of .npy and .npz files.

#include <cstdint>
#include <string>
#include <vector>

#include "core/samples/samples.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using nforge::core::Samples;
  using nforge::core::litert::TensorType;
  const auto file = nforge::SharedBytes::Borrow({reinterpret_cast<const char*>(data), size});
  for (const TensorType type : {TensorType::FLOAT32, TensorType::INT8, TensorType::INT64}) {
    Samples::Input input = {{.name = "x", .type = type, .shape = {1, 2, 3}}};
    if (type == TensorType::INT8) input = {{"x", type, {1, 2, 3}, {0.5}, {1}}};
    const absl::StatusOr<Samples> samples = Samples::Read(file, "samples", {input});
    std::vector<int64_t> values(6);
    if (samples.ok())
      samples->Write(samples->count() - 1, 0, input, reinterpret_cast<char*>(values.data()));
  }
  return 0;
}

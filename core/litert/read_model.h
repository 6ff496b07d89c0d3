#ifndef NFORGE_CORE_LITERT_READ_MODEL_H_
#define NFORGE_CORE_LITERT_READ_MODEL_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace nforge::core::litert {

// A LiteRT model from outside, checked so that every index and view here is valid.
struct ModelView {
  struct Tensor {
    std::string_view name;
    // "int8", "float32", ...
    std::string type;
    std::vector<int64_t> shape;
    // Of the first channel; 0 if it is not quantized.
    float scale = 0;
    int64_t zero_point = 0;
    // Empty unless it is a constant.
    std::string_view data;
  };

  struct Operator {
    // "CONV_2D", or the code of a custom operator.
    std::string name;
    // Without the optional ones that are absent.
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  std::string_view description;
  size_t subgraphs = 0;
  // Of the first subgraph.
  std::vector<Tensor> tensors;
  std::vector<Operator> operators;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

// INVALID_ARGUMENT if the file is damaged. The result points into it.
absl::StatusOr<ModelView> ReadModel(std::string_view file);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_READ_MODEL_H_

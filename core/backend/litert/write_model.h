#ifndef NFORGE_CORE_BACKEND_LITERT_WRITE_MODEL_H_
#define NFORGE_CORE_BACKEND_LITERT_WRITE_MODEL_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"
#include "core/graph/graph.h"
#include "core/ir/program.h"

namespace nforge::core::litert {

struct WrittenModel {
  struct Layer {
    std::string_view builtin;
    // Of the constants that no earlier operator uses.
    int64_t constant_bytes = 0;
  };

  SharedBytes bytes;
  // One for each operator.
  std::vector<Layer> layers;
  // For each tensor of the program, its index in the model, or -1.
  std::vector<int32_t> tensor_indices;
};

// Serializes a program whose layouts have been applied. Equal constants share one buffer. Ports
// have the names of their nodes, which is how the converter's output is matched to them.
absl::StatusOr<WrittenModel> WriteModel(const ir::Program& program, const Graph& graph);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_BACKEND_LITERT_WRITE_MODEL_H_

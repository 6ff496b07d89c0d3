#ifndef NFORGE_CORE_BACKEND_LITERT_GENERATE_CODE_H_
#define NFORGE_CORE_BACKEND_LITERT_GENERATE_CODE_H_

#include "core/backend/litert/write_model.h"
#include "core/passes/pipeline/pipeline.h"

namespace nforge::core {

struct CompiledPartition {
  // In the model's own shapes and order.
  ir::Program program;
  litert::WrittenModel model;
};

// Runs the partition passes on a quantized program, then verifies and writes it.
absl::StatusOr<CompiledPartition> GenerateCode(ir::Program program, const Graph& graph,
                                               const PassSettings& settings, Pipeline& pipeline);

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_LITERT_GENERATE_CODE_H_

#include "core/backend/litert/generate_code.h"

#include "core/backend/litert/verify_model.h"
#include "core/base/status_macros.h"
#include "core/passes/partition_passes.h"

namespace nforge::core {

absl::StatusOr<CompiledPartition> GenerateCode(ir::Program program, const Graph& graph,
                                               const PassSettings& settings, Pipeline& pipeline) {
  PassSettings aimed = settings;
  for (const Pass& pass : PartitionPasses()) {
    if (pass.name == kTilingPass && settings.goal.bytes > 0) {
      NFORGE_RETURN_IF_ERROR(pipeline.Begin("choose_aim"));
      NFORGE_ASSIGN_OR_RETURN(aimed.goal,
                              ChooseAim(program, settings.target, settings.goal, pipeline));
    }
    NFORGE_RETURN_IF_ERROR(pipeline.Run(pass, program, aimed));
  }
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("write_litert"));
  NFORGE_RETURN_IF_ERROR(litert::VerifyModel(program, settings.target));
  // Some weights may have been copied into another order by now.
  int64_t constant_bytes = 0;
  for (const ir::Tensor& tensor : program.tensors)
    constant_bytes += tensor.constant ? tensor.constant->bytes() : 0;
  pipeline.PageOut(constant_bytes);
  NFORGE_ASSIGN_OR_RETURN(litert::WrittenModel model, litert::WriteModel(program, graph));
  return CompiledPartition{std::move(program), std::move(model)};
}

}  // namespace nforge::core

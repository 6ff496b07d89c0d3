#include "core/report/codegen.h"

#include <utility>

#include "core/backend/litert/verify_model.h"
#include "core/base/status_macros.h"
#include "core/passes/expand/expand.h"
#include "core/passes/fuse/fuse.h"
#include "core/passes/layout/apply_layouts.h"
#include "core/passes/layout/choose_layouts.h"
#include "core/passes/partition/link_clusters.h"

namespace nforge::core {

absl::StatusOr<CompiledPartition> GenerateCode(const Graph& graph, const Partition& partition,
                                               std::vector<Cluster>& clusters, const Target& target,
                                               bool runtime_converts_layouts) {
  ir::Program program = LinkClusters(graph, partition, clusters);
  for (const auto pass :
       {MergeReshapes, FuseActivations, FusePadding, AbsorbFlattening, ExpandClamps})
    pass(program);
  ChooseLayouts(program, runtime_converts_layouts);
  ApplyLayouts(program, target);
  ExpandRequantization(program, target);
  ConvolveFullyConnected(program, target);
  RemoveDepthMultipliers(program);
  GuardSharedBuffers(program);
  NFORGE_RETURN_IF_ERROR(litert::VerifyModel(program, target));
  NFORGE_ASSIGN_OR_RETURN(litert::WrittenModel model, litert::WriteModel(program, graph));
  return CompiledPartition{std::move(program), std::move(model)};
}

}  // namespace nforge::core

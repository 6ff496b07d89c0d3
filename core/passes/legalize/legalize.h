#ifndef NFORGE_CORE_PASSES_LEGALIZE_LEGALIZE_H_
#define NFORGE_CORE_PASSES_LEGALIZE_LEGALIZE_H_

#include <vector>

#include "core/base/adjacency.h"
#include "core/builtins/folded_constants.h"
#include "core/ops/verified_graph.h"
#include "core/passes/pipeline/pipeline.h"
#include "core/passes/quantize/quantize.h"
#include "core/target/rule.h"

namespace nforge::core {

// A cluster that the NPU can run.
struct Cluster {
  std::vector<NodeId> nodes;
  // Its ports are the 8-bit tensors that it dequantizes, and its quantize calls.
  ir::Program program;
  std::vector<Rounding> roundings;
  // It has an operator that the converter would not remove.
  bool does_work = false;
  // NXP's backend would not take it as it stands.
  bool is_rewritten = false;
  // It is one softmax that was cut into several, which is not worth a partition of its own.
  bool is_cut_softmax = false;
};

// Lowers each cluster to quantized NPU operators. For one that the NPU cannot run, it adds all
// reasons to `violations` instead. Nodes that `violations` already names stay on the CPU too.
absl::StatusOr<std::vector<Cluster>> Legalize(const VerifiedGraph& graph,
                                              const FoldedConstants& constants,
                                              const Target& target, RewriteLevel level,
                                              std::vector<Violation>& violations,
                                              Pipeline& pipeline);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LEGALIZE_LEGALIZE_H_

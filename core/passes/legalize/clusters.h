#ifndef NFORGE_CORE_PASSES_LEGALIZE_CLUSTERS_H_
#define NFORGE_CORE_PASSES_LEGALIZE_CLUSTERS_H_

#include "core/base/adjacency.h"
#include "core/builtins/folded_constants.h"
#include "core/ops/verified_graph.h"

namespace nforge::core {

// A dequantize of an 8-bit activation. It belongs to no cluster: whoever reads it repeats it.
bool IsClusterInput(const VerifiedGraph& graph, const FoldedConstants& constants, NodeId id);

// Groups the calls that pass float tensors to each other, with the quantize calls that end them.
// In a fully annotated graph that is one operator and its quantize; where the quantizer skipped
// operators it is a longer stretch. A cluster runs in one place, so that only 8-bit tensors cross
// between the CPU and the NPU. Each list is in the graph's order.
Adjacency FindClusters(const VerifiedGraph& graph, const FoldedConstants& constants);

// The rank-4 tensors that NXP's backend would hold channels-last: those that are connected to a
// convolution, pool or resize by operators that keep their axes.
std::vector<bool> FindImageTensors(const VerifiedGraph& graph);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LEGALIZE_CLUSTERS_H_

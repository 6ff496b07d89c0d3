#ifndef NFORGE_CORE_PASSES_PARTITION_PORTS_H_
#define NFORGE_CORE_PASSES_PARTITION_PORTS_H_

#include "absl/functional/function_ref.h"
#include "core/passes/partition/partition.h"

namespace nforge::core {

// Whether ExecuTorch's Neutron runtime can pass a tensor of this type.
inline bool CanBePort(const TensorType& type) {
  return type.dim_order.empty() || type.dim_order == ChannelsLast();
}

// Calls `visit` for each node that reads an 8-bit tensor, directly or through a dequantize, and
// with kNoNode if the tensor must exist for another reason: it is an output, or nothing reads it.
void ForEachReader(const VerifiedGraph& graph, NodeId tensor,
                   absl::FunctionRef<void(NodeId)> visit);

// Fills in the inputs and outputs of partitions whose clusters are known.
void FindPorts(const VerifiedGraph& graph, const std::vector<Cluster>& clusters,
               Partitioning& partitioning);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_PORTS_H_

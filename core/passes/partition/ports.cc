#include "core/passes/partition/ports.h"

#include <algorithm>

namespace nforge::core {

void ForEachReader(const VerifiedGraph& graph, NodeId tensor,
                   absl::FunctionRef<void(NodeId)> visit) {
  bool is_read = false;
  for (const NodeId user : graph.users[tensor]) {
    if (graph.Is(user, Role::kAssertion)) continue;
    is_read = true;
    if (graph.Is(user, Role::kDequantize) && !graph.Is(tensor, Role::kDequantize)) {
      ForEachReader(graph, user, visit);
    } else {
      visit(user);
    }
  }
  if (!is_read || graph.is_output[tensor]) visit(kNoNode);
}

void FindPorts(const VerifiedGraph& graph, const std::vector<Cluster>& clusters,
               Partitioning& partitioning) {
  const std::vector<int>& partition_of = partitioning.partition_of;
  for (int index = 0; index < std::ssize(partitioning.partitions); ++index) {
    Partition& partition = partitioning.partitions[index];
    for (const int cluster : partition.clusters) {
      for (const ir::Port& port : clusters[cluster].program.inputs) {
        if (partition_of[port.node] != index) partition.inputs.push_back(port.node);
      }
      for (const ir::Port& port : clusters[cluster].program.outputs) {
        bool leaves = false;
        ForEachReader(graph, port.node, [&](NodeId reader) {
          leaves |= reader == kNoNode || partition_of[reader] != index;
        });
        if (leaves) partition.outputs.push_back(port.node);
      }
    }
    std::ranges::sort(partition.inputs);
    partition.inputs.erase(std::ranges::unique(partition.inputs).begin(), partition.inputs.end());
    std::ranges::sort(partition.outputs);
  }
}

}  // namespace nforge::core

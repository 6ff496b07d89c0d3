#include "core/passes/legalize/clusters.h"

#include "core/base/disjoint_sets.h"
#include "core/ops/quantization.h"

namespace nforge::core {

bool IsClusterInput(const VerifiedGraph& graph, const FoldedConstants& constants, NodeId id) {
  return graph.Is(id, Role::kDequantize) && !constants.Has(id) && IsPerTensor8Bit(graph.call(id));
}

Adjacency FindClusters(const VerifiedGraph& graph, const FoldedConstants& constants) {
  std::vector<bool> is_member(graph.size());
  DisjointSets sets(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    is_member[id] = graph[id].kind == Node::kCall && !constants.Has(id) &&
                    !graph.Is(id, Role::kAssertion) && !IsClusterInput(graph, constants, id);
    if (!is_member[id]) continue;
    for (const NodeId operand : graph.operands[id]) {
      const bool passes_8_bits =
          Is8Bit(graph[operand].type().type) && !graph.Is(id, Role::kGetItem);
      if (is_member[operand] && !passes_8_bits) sets.Join(id, operand);
    }
  }
  Adjacency::Edges members;
  std::vector<int> cluster_of(graph.size());
  int count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_member[id]) continue;
    const NodeId first = sets.Find(id);
    if (first == id) cluster_of[id] = count++;
    members.emplace_back(cluster_of[first], id);
  }
  return {static_cast<size_t>(count), members};
}

std::vector<bool> FindImageTensors(const VerifiedGraph& graph) {
  const auto has_rank_4 = [&graph](NodeId id) {
    return !graph[id].is_static && !graph[id].results.empty() && Rank(graph[id].type().shape) == 4;
  };
  DisjointSets sets(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!has_rank_4(id) || graph.Is(id, Role::kView)) continue;
    for (const NodeId operand : graph.operands[id]) {
      if (has_rank_4(operand)) sets.Join(id, operand);
    }
  }
  std::vector<bool> is_image(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (has_rank_4(id) &&
        (graph.Is(id, Role::kImage) || graph[id].type().dim_order == ChannelsLast()))
      is_image[sets.Find(id)] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) is_image[id] = is_image[sets.Find(id)];
  return is_image;
}

}  // namespace nforge::core

#include "core/passes/partition/link_clusters.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace nforge::core {

ir::Program LinkClusters(const Graph& graph, const Partition& partition,
                         std::vector<Cluster>& clusters) {
  using ir::TensorId;
  ir::Program linked = {.phase = ir::Phase::kQuantized};
  std::vector<ir::Port> reads, writes;
  size_t tensor_count = 0, op_count = 0;
  for (const int index : partition.clusters) {
    tensor_count += clusters[index].program.tensors.size();
    op_count += clusters[index].program.ops.size();
  }
  linked.tensors.reserve(tensor_count);
  linked.ops.reserve(op_count);
  for (const int index : partition.clusters) {
    ir::Program part = std::move(clusters[index].program);
    const auto offset = static_cast<TensorId>(linked.tensors.size());
    std::ranges::move(part.tensors, std::back_inserter(linked.tensors));
    for (ir::Op& op : part.ops) {
      for (TensorId& input : op.inputs) input += offset;
      op.output += offset;
      linked.ops.push_back(std::move(op));
    }
    for (const ir::Port& port : part.inputs) reads.push_back({port.node, port.tensor + offset});
    for (const ir::Port& port : part.outputs) {
      writes.push_back({port.node, port.tensor + offset});
      linked.labels.push_back({port.node});
    }
  }

  // A cluster may pass a tensor through unchanged, so a node's tensor is known only once those of
  // all earlier nodes are.
  std::vector<TensorId> replacement(linked.tensors.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  absl::flat_hash_map<NodeId, TensorId> tensor_of;
  tensor_of.reserve(writes.size() + partition.inputs.size());
  writes.insert(writes.end(), reads.begin(), reads.end());
  std::ranges::stable_sort(writes, {}, &ir::Port::node);
  for (const ir::Port& port : writes) {
    const auto [entry, is_new] = tensor_of.try_emplace(port.node, replacement[port.tensor]);
    if (!is_new) replacement[port.tensor] = entry->second;
  }
  for (ir::Op& op : linked.ops) {
    for (TensorId& input : op.inputs) input = replacement[input];
  }
  for (ir::Label& label : linked.labels) label.tensor = tensor_of[label.node];
  // A stretch's operators can come both before and after those of another cluster.
  if (!std::ranges::is_sorted(linked.ops, {}, &ir::Op::source))
    std::ranges::stable_sort(linked.ops, {}, &ir::Op::source);

  const auto port = [&](NodeId id) {
    return ir::Port{id, tensor_of[id], graph[id].type().dim_order == ChannelsLast()};
  };
  std::ranges::transform(partition.inputs, std::back_inserter(linked.inputs), port);
  std::ranges::transform(partition.outputs, std::back_inserter(linked.outputs), port);
  return linked;
}

}  // namespace nforge::core

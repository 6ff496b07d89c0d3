#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/passes/memory/memory.h"
#include "core/report/describe.h"
#include "core/target/npu_time.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

void DescribePort(const Node& node, const ir::Program& model, const ir::Port& port, v1::Port& out,
                  v1::Partition& partition) {
  const TensorType& type = node.type();
  out.set_node(node.name);
  out.set_channels_last(port.channels_last);
  out.set_data_type(Name(type.type));
  out.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  out.mutable_quantization()->set_scale(model.quant(port.tensor).scale);
  out.mutable_quantization()->set_zero_point(model.quant(port.tensor).zero_point +
                                             (type.type == DataType::kUint8 ? 128 : 0));
  out.set_bytes(type.bytes());
  partition.set_boundary_bytes(partition.boundary_bytes() + type.bytes());
  if (port.channels_last && type.dim_order.empty())
    partition.set_transposed_elements(partition.transposed_elements() + type.bytes());
}

void DescribeHeldTensors(const Graph& graph, const CompiledPartition& compiled,
                         v1::Partition& out) {
  for (const auto& [node, tensor, layout] : compiled.program.labels) {
    const int32_t index = compiled.model.tensor_indices[tensor];
    if (index < 0) continue;
    v1::HeldTensor& held = *out.add_tensors();
    held.set_node(graph[node].name);
    held.set_index(index);
    if (std::ranges::is_sorted(layout)) continue;
    for (const int64_t axis : layout) held.add_dim_order(static_cast<int32_t>(axis));
  }
}

void DescribeRounding(const Graph& graph, const Rounding& rounding, v1::DerivedRange& out) {
  out.set_node(graph[rounding.node].name);
  out.set_min(rounding.quant.range().lo);
  out.set_max(rounding.quant.range().hi);
  out.mutable_quantization()->set_scale(rounding.quant.scale);
  out.mutable_quantization()->set_zero_point(rounding.quant.zero_point);
  out.set_constant(rounding.constant);
}

// A layer made for a quantize serves the node that computes its operand, and one made for a
// dequantize serves the first that reads it. At a partition's edge only the other is there.
// `nodes` are in the graph's order.
absl::flat_hash_map<NodeId, NodeId> FindServedNodes(const VerifiedGraph& graph,
                                                    std::span<const NodeId> nodes) {
  absl::flat_hash_map<NodeId, NodeId> producers, readers, served;
  for (const NodeId id : nodes) {
    if (graph.IsComputing(id)) producers[id] = id;
    for (const NodeId operand : graph.operands[id]) {
      if (const auto found = producers.find(operand); found != producers.end())
        producers.try_emplace(id, NodeId{found->second});
    }
  }
  for (auto id = nodes.rbegin(); id != nodes.rend(); ++id) {
    if (graph.IsComputing(*id)) readers[*id] = *id;
    const auto has = [id](const auto& map) { return map.contains(*id); };
    if (has(producers) && !(has(readers) && graph.Is(*id, Role::kDequantize))) {
      served[*id] = producers[*id];
    } else {
      served[*id] = has(readers) ? readers[*id] : *id;
    }
    if (!has(readers)) continue;
    const NodeId reader = readers[*id];
    for (const NodeId operand : graph.operands[*id]) readers[operand] = reader;
  }
  // A port's node may be outside the partition.
  served.insert(readers.begin(), readers.end());
  return served;
}

}  // namespace

void PartitionDescriber::Add(const Partition& partition, const CompiledPartition& compiled,
                             std::string_view file_name) {
  v1::Partition& out = *report_.add_partitions();
  out.set_litert(file_name);
  const std::vector<NodeId> nodes = ListNodes(partition, out);
  const ir::Program& model = compiled.program;
  for (const ir::Port& port : model.inputs)
    DescribePort(graph_[port.node], model, port, *out.add_inputs(), out);
  for (const ir::Port& port : model.outputs)
    DescribePort(graph_[port.node], model, port, *out.add_outputs(), out);
  DescribeLayers(compiled, nodes, out);
  DescribeHeldTensors(graph_, compiled, out);
  for (const int cluster : partition.clusters) {
    for (const Rounding& rounding : clusters_[cluster].roundings)
      DescribeRounding(graph_, rounding, *report_.add_derived_ranges());
  }
  v1::Totals& totals = *report_.mutable_totals();
  if (target_.clock_hz > 0)
    totals.set_least_npu_seconds(totals.least_npu_seconds() +
                                 static_cast<double>(out.macs()) / target_.clock_hz /
                                     static_cast<double>(target_.lanes * target_.lanes));
  for (const v1::Layer& layer : out.layers())
    totals.set_estimated_npu_seconds(totals.estimated_npu_seconds() + layer.estimated_seconds());
  totals.set_weight_bytes(totals.weight_bytes() + out.weight_bytes());
  totals.set_boundary_bytes(totals.boundary_bytes() + out.boundary_bytes());
  totals.set_transposed_elements(totals.transposed_elements() + out.transposed_elements());
  totals.set_scratch_bytes(std::max(totals.scratch_bytes(), out.scratch_bytes()));
}

// The clusters' nodes, with the dequantize calls and the folded constants that they read.
std::vector<NodeId> PartitionDescriber::ListNodes(const Partition& partition, v1::Partition& out) {
  const int index = report_.partitions_size();
  std::vector<NodeId> nodes;
  for (const int cluster : partition.clusters)
    nodes.insert(nodes.end(), clusters_[cluster].nodes.begin(), clusters_[cluster].nodes.end());
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (const NodeId operand : graph_.operands[nodes[next]]) {
      if (listed_in_[operand] == index ||
          !(constants_.Has(operand) || graph_.Is(operand, Role::kDequantize)))
        continue;
      listed_in_[operand] = index;
      nodes.push_back(operand);
    }
  }
  std::ranges::sort(nodes);
  for (const NodeId id : nodes) {
    if (graph_[id].kind == Node::kConstant) {
      out.add_constants(graph_[id].name);
    } else if (graph_[id].source_op.empty() || graph_[id].leader == id) {
      out.add_nodes(graph_[id].name);
    }
  }
  return nodes;
}

void PartitionDescriber::DescribeLayers(const CompiledPartition& compiled,
                                        std::span<const NodeId> nodes, v1::Partition& out) {
  const ir::Program& model = compiled.program;
  // Only for a partition that needs it, since most have no such layer.
  absl::flat_hash_map<NodeId, NodeId> served;
  const auto node_of = [&](const ir::Op& op) {
    if (graph_.IsComputing(op.source)) return op.source;
    if (served.empty()) served = FindServedNodes(graph_, nodes);
    return served.try_emplace(op.source, op.source).first->second;
  };
  const std::vector<int64_t> live_bytes = LiveBytes(model, target_);
  for (size_t i = 0; i < model.ops.size(); ++i) {
    const ir::Op& op = model.ops[i];
    v1::Layer& layer = *out.add_layers();
    layer.set_op(compiled.model.layers[i].builtin);
    layer.set_node(graph_[node_of(op)].name);
    layer.mutable_shape()->Add(model.shape(op.output).begin(), model.shape(op.output).end());
    layer.set_macs(CountMacs(model, op));
    layer.set_weight_bytes(compiled.model.layers[i].constant_bytes);
    layer.set_scratch_bytes(live_bytes[i]);
    layer.set_estimated_seconds(EstimateSeconds(target_, model, op));
    out.set_macs(out.macs() + layer.macs());
    out.set_weight_bytes(out.weight_bytes() + layer.weight_bytes());
    out.set_scratch_bytes(std::max(out.scratch_bytes(), layer.scratch_bytes()));
    const Shape& in = model.shape(op.inputs[0]);
    if (op.kind == ir::OpKind::kTranspose && !IsContiguous(in, op.axes))
      out.set_transposed_elements(out.transposed_elements() + NumElements(in));
    if (const Defect* defect = target_.FindDefect(LayerForm::Of(model, op))) {
      AddWarning(report_, defect->code,
                 absl::StrCat("NXP's converter ", defect->description,
                              defect->is_known_to_fail()
                                  ? ". Compile without --rewrites=none to avoid that."
                                  : ". Check this layer on the board, or use --keep-node."),
                 layer.node());
    }
  }
}

}  // namespace nforge::core

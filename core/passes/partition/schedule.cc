#include "core/passes/partition/schedule.h"

#include "core/ir/low_peak_order.h"
#include "core/passes/partition/waves.h"

namespace nforge::core {

std::vector<Step> Schedule(const VerifiedGraph& graph, const Partitioning& partitioning,
                           const CpuProgram& cpu) {
  // Partitions are numbered after the nodes.
  const auto unit_of = [&](NodeId id) {
    return partitioning.partition_of[id] == kOnCpu ? id
                                                   : graph.size() + partitioning.partition_of[id];
  };
  const auto needs = [&](int unit) -> std::span<const NodeId> {
    if (unit >= graph.size()) return partitioning.partitions[unit - graph.size()].inputs;
    return cpu.runs[unit] ? graph.operands[unit] : std::span<const NodeId>();
  };
  std::vector<Step> steps;
  std::vector<bool> reached(graph.size() + partitioning.partitions.size());
  std::vector<std::pair<int, size_t>> path;
  const auto reach = [&](NodeId id) {
    if (const int unit = unit_of(id); !reached[unit]) {
      reached[unit] = true;
      path.emplace_back(unit, 0);
    }
  };
  const auto run = [&](NodeId id) {
    for (reach(id); !path.empty();) {
      const auto [unit, next] = path.back();
      if (next < needs(unit).size()) {
        ++path.back().second;
        reach(needs(unit)[next]);
        continue;
      }
      path.pop_back();
      if (unit >= graph.size()) {
        steps.push_back({.partition = unit - graph.size()});
      } else if (cpu.runs[unit]) {
        steps.push_back({.node = unit});
      }
    }
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    // A quantize shrinks its operand, so it does not wait.
    if (cpu.runs[id] &&
        (graph.IsComputing(id) || (graph.Is(id, Role::kQuantize) && !graph[id].is_static)))
      run(id);
  }
  for (const Partition& partition : partitioning.partitions) run(partition.outputs[0]);
  for (const ModelEdge& edge : cpu.outputs) run(edge.passed);
  for (const StateUpdate& update : graph.state_updates) run(update.value);
  if (cpu.order.empty()) return steps;
  std::vector<Step> ordered;
  ordered.reserve(steps.size());
  for (const int index : cpu.order) ordered.push_back(steps[index]);
  return ordered;
}

std::optional<CpuProgram> WithLowerPeak(const VerifiedGraph& graph,
                                        const Partitioning& partitioning, const CpuProgram& cpu) {
  const std::vector<Step> steps = Schedule(graph, partitioning, cpu);
  ir::Dataflow flow = {.steps = static_cast<int>(steps.size()),
                       .bytes = std::vector<int64_t>(steps.size())};
  // A partition's outputs count as one buffer.
  std::vector<int> buffer_of(graph.size(), -1);
  const auto buffer = [&](NodeId id) {
    if (buffer_of[id] >= 0) return buffer_of[id];
    flow.bytes.push_back(graph[id].results.empty() ? 0 : graph[id].type().bytes());
    return buffer_of[id] = static_cast<int>(flow.bytes.size()) - 1;
  };
  for (int index = 0; index < flow.steps; ++index) {
    const auto [node, number] = steps[index];
    const Partition* partition = node == kNoNode ? &partitioning.partitions[number] : nullptr;
    for (const NodeId id : partition != nullptr ? partition->inputs : graph.operands[node])
      flow.reads.emplace_back(index, buffer(id));
    for (const NodeId id : partition != nullptr ? partition->outputs : std::span(&node, 1)) {
      buffer_of[id] = index;
      for (const TensorType& result : graph[id].results)
        flow.bytes[index] += graph[id].kind == Node::kConstant ? 0 : result.bytes();
    }
  }
  for (const ModelEdge& edge : cpu.outputs) flow.kept.push_back(buffer(edge.passed));
  std::vector<int> order = ir::LowPeakOrder(flow);
  if (order.empty()) return std::nullopt;
  CpuProgram reordered = cpu;
  reordered.order = std::move(order);
  return reordered;
}

}  // namespace nforge::core

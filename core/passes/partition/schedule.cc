#include "core/passes/partition/schedule.h"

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
  return steps;
}

}  // namespace nforge::core

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/passes/partition/partition.h"
#include "core/passes/partition/ports.h"
#include "core/passes/partition/waves.h"

namespace nforge::core {

absl::Status Verify(const VerifiedGraph& graph, const Partitioning& partitioning) {
  const auto fault = [&graph](NodeId id, std::string_view what) {
    return absl::InternalError(
        absl::StrCat("invalid partitioning: ", Quoted(graph[id].name), " ", what));
  };
  const auto& [partitions, partition_of] = partitioning;
  for (const Partition& partition : partitions) {
    for (const std::vector<NodeId>* ports : {&partition.inputs, &partition.outputs}) {
      for (const NodeId id : *ports) {
        if (!Is8Bit(graph[id].type().type) || !CanBePort(graph[id].type()))
          return fault(id, "cannot be a port");
      }
    }
  }
  const auto is_available_outside = [&](NodeId id) {
    return partition_of[id] == kOnCpu ||
           std::ranges::binary_search(partitions[partition_of[id]].outputs, id);
  };
  // The last partition that must have run before each node's value exists.
  std::vector<int> after(graph.size(), kOnCpu);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const int own = after[id] = partition_of[id];
    if (graph.is_output[id] && !graph.Is(id, Role::kDequantize) && !is_available_outside(id))
      return fault(id, "is not a port");
    if (graph.Is(id, Role::kAssertion)) continue;
    for (NodeId operand : graph.operands[id]) {
      if (graph.Is(operand, Role::kDequantize)) operand = graph.operands[operand][0];
      after[id] = std::max(after[id], after[operand]);
      if (graph.Is(id, Role::kDequantize) || graph[operand].is_static ||
          partition_of[operand] == own)
        continue;
      if (!is_available_outside(operand)) return fault(operand, "is not an output");
      if (own == kOnCpu) continue;
      if (!std::ranges::binary_search(partitions[own].inputs, operand))
        return fault(operand, "is not an input");
      if (after[operand] >= own) return fault(operand, "comes too late");
    }
  }
  return absl::OkStatus();
}

}  // namespace nforge::core

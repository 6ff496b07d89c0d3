#include "core/passes/partition/cpu_program.h"

#include <algorithm>
#include <numeric>

#include "core/ops/quantization.h"
#include "core/passes/partition/waves.h"

namespace nforge::core {
namespace {

// The first quantize of an input that is read by nothing but equal ones.
NodeId SoleQuantization(const VerifiedGraph& graph, NodeId input) {
  NodeId first = kNoNode;
  for (const NodeId user : graph.users[input]) {
    if (graph.Is(user, Role::kAssertion)) continue;
    if (!graph.Is(user, Role::kQuantize) || !IsPerTensor8Bit(graph.call(user))) return kNoNode;
    if (first == kNoNode) first = user;
    if (NpuQuant(graph.call(user)) != NpuQuant(graph.call(first)) ||
        graph[user].type().type != graph[first].type().type)
      return kNoNode;
  }
  return graph.is_output[input] || graph[input].is_updated ? kNoNode : first;
}

}  // namespace

CpuProgram FindCpuProgram(const VerifiedGraph& graph, const Partitioning& partitioning,
                          bool quantized_io) {
  CpuProgram cpu;
  cpu.value_of.resize(graph.size());
  std::iota(cpu.value_of.begin(), cpu.value_of.end(), 0);
  std::vector<bool> needed(graph.size()), replaced(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != Node::kInput) continue;
    const NodeId quantize = quantized_io ? SoleQuantization(graph, id) : kNoNode;
    cpu.inputs.push_back({id, quantize == kNoNode ? id : quantize, quantize});
    if (quantize == kNoNode) continue;
    for (const NodeId user : graph.users[id]) {
      replaced[user] = true;
      cpu.value_of[user] = quantize;
    }
  }
  for (const NodeId id : graph.outputs) {
    const bool stripped =
        quantized_io && graph.Is(id, Role::kDequantize) && IsPerTensor8Bit(graph.call(id));
    cpu.outputs.push_back({id, stripped ? graph.operands[id][0] : id, stripped ? id : kNoNode});
    needed[cpu.outputs.back().passed] = true;
  }
  for (const StateUpdate& update : graph.state_updates) needed[update.value] = true;
  for (const Partition& partition : partitioning.partitions) {
    for (const NodeId id : partition.inputs) needed[id] = true;
  }
  cpu.runs.resize(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (partitioning.partition_of[id] != kOnCpu || replaced[id] || graph[id].is_given()) continue;
    if (!needed[id] && !graph.IsComputing(id)) continue;
    cpu.runs[id] = true;
    for (const NodeId operand : graph.operands[id]) needed[operand] = true;
  }
  return cpu;
}

}  // namespace nforge::core

#ifndef NFORGE_CORE_PASSES_PARTITION_CPU_PROGRAM_H_
#define NFORGE_CORE_PASSES_PARTITION_CPU_PROGRAM_H_

#include <vector>

#include "core/passes/partition/partition.h"

namespace nforge::core {

// An input or output of the deployed model.
struct ModelEdge {
  // The graph's input or output.
  NodeId declared = kNoNode;
  // The node whose value the application passes or gets.
  NodeId passed = kNoNode;
  // The quantize or dequantize between the two, which is left out.
  NodeId conversion = kNoNode;
};

// What is left for the CPU beside the partitions.
struct CpuProgram {
  std::vector<ModelEdge> inputs;
  std::vector<ModelEdge> outputs;
  // The calls that it runs and the constants that it holds.
  std::vector<bool> runs;
  // The node whose value stands for each node's: itself, except for a quantize that an input
  // replaces.
  std::vector<NodeId> value_of;
  // Another order of Schedule's steps, or empty.
  std::vector<int> order;
};

CpuProgram FindCpuProgram(const VerifiedGraph& graph, const Partitioning& partitioning,
                          bool quantized_io);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_CPU_PROGRAM_H_

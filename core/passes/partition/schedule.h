#ifndef NFORGE_CORE_PASSES_PARTITION_SCHEDULE_H_
#define NFORGE_CORE_PASSES_PARTITION_SCHEDULE_H_

#include <optional>
#include <vector>

#include "core/passes/partition/cpu_program.h"

namespace nforge::core {

// A node that the CPU runs, or else a partition.
struct Step {
  NodeId node = kNoNode;
  int partition = -1;
};

// An order in which everything can run. It is the graph's, except that a partition runs where the
// first of its results is needed, and that whatever does no work of its own waits for its first
// reader. So only one layer's weights exist in float at a time.
std::vector<Step> Schedule(const VerifiedGraph& graph, const Partitioning& partitioning,
                           const CpuProgram& cpu);

// The same program in an order that seems to need less memory, if there is one. Only assembling
// both tells, since kernels have tensors of their own.
std::optional<CpuProgram> WithLowerPeak(const VerifiedGraph& graph,
                                        const Partitioning& partitioning, const CpuProgram& cpu);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_SCHEDULE_H_

#ifndef NFORGE_CORE_PASSES_PARTITION_PARTITION_H_
#define NFORGE_CORE_PASSES_PARTITION_PARTITION_H_

#include <vector>

#include "absl/status/status.h"
#include "core/passes/legalize/legalize.h"

namespace nforge::core {

struct Partition {
  // Indices into the list of clusters.
  std::vector<int> clusters;
  // The 8-bit tensors that cross its boundary, in the graph's order.
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
};

struct Partitioning {
  // In an order in which they can run.
  std::vector<Partition> partitions;
  // kOnCpu for nodes outside the clusters of a partition, dequantize calls and constants included.
  std::vector<int> partition_of;
};

// Merges clusters into the fewest partitions that make no cycle. Clusters that no valid partition
// can hold get a reason in `violations`.
Partitioning PartitionClusters(const VerifiedGraph& graph, const std::vector<Cluster>& clusters,
                               bool allow_no_op_partitions, std::vector<Violation>& violations);

// One line for each partition, for dumps.
std::string ToText(const Partitioning& partitioning, const std::vector<Cluster>& clusters);

// Checks that the partitions and the other nodes can run in the partitions' order, and that every
// tensor which crosses a boundary is a port that the runtime accepts.
absl::Status Verify(const VerifiedGraph& graph, const Partitioning& partitioning);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_PARTITION_H_

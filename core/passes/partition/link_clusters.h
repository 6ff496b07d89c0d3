#ifndef NFORGE_CORE_PASSES_PARTITION_LINK_CLUSTERS_H_
#define NFORGE_CORE_PASSES_PARTITION_LINK_CLUSTERS_H_

#include <vector>

#include "core/passes/partition/partition.h"

namespace nforge::core {

// Joins the programs of a partition's clusters into one, whose ports are the partition's. The
// clusters' tensors and operators are moved out.
ir::Program LinkClusters(const Graph& graph, const Partition& partition,
                         std::vector<Cluster>& clusters);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_LINK_CLUSTERS_H_

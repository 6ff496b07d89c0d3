#ifndef NFORGE_CORE_PASSES_PARTITION_COMPONENTS_H_
#define NFORGE_CORE_PASSES_PARTITION_COMPONENTS_H_

#include <vector>

#include "core/base/adjacency.h"

namespace nforge::core {

struct Components {
  // Numbered so that every edge between two components leads to a higher number.
  std::vector<int> of_vertex;
  int count = 0;
};

// Tarjan's strongly connected components, without recursion. `predecessors` lists the vertices
// that each one depends on.
Components FindStronglyConnected(const Adjacency& predecessors);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_COMPONENTS_H_

#ifndef NFORGE_CORE_GRAPH_PRINT_GRAPH_H_
#define NFORGE_CORE_GRAPH_PRINT_GRAPH_H_

#include <string>

#include "core/graph/graph.h"

namespace nforge::core {

// One line for each node, for dumps. Constants' data is left out.
//
//   %3 sum = aten.add.Tensor(self=%1, other=%2) float32[1, 8]
std::string ToText(const Graph& graph);

}  // namespace nforge::core

#endif  // NFORGE_CORE_GRAPH_PRINT_GRAPH_H_

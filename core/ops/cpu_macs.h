#ifndef NFORGE_CORE_OPS_CPU_MACS_H_
#define NFORGE_CORE_OPS_CPU_MACS_H_

#include "core/graph/graph.h"

namespace nforge::core {

// The multiply-accumulates of a call that the NPU has no operator for, such as attention. The call
// need not be verified.
int64_t MacsOfCpuOperator(const Graph& graph, NodeId id);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_CPU_MACS_H_

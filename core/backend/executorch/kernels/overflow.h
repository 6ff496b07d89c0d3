#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_OVERFLOW_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_OVERFLOW_H_

#include <vector>

#include "core/ops/verified_graph.h"

namespace nforge::core::cpu {

// For each node, whether its values may be infinite or huge although the model's inputs are not.
// ExecuTorch's quantize kernels convert to an integer before they clamp, so such a value can come
// out at the wrong end of the range.
std::vector<bool> FindUnboundedValues(const VerifiedGraph& graph);

}  // namespace nforge::core::cpu

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_OVERFLOW_H_

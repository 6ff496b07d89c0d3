#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_CHANNEL_AXES_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_CHANNEL_AXES_H_

#include <vector>

#include "core/ops/verified_graph.h"

namespace nforge::core::whole {

// For each node, whether it is an image in PyTorch's order: it has four axes, and the second holds
// what a convolution, a pool or a resize takes for channels. An input that the model first
// transposes into that order is none.
std::vector<bool> FindChannelsFirstImages(const VerifiedGraph& graph);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_CHANNEL_AXES_H_

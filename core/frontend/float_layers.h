#ifndef NFORGE_CORE_FRONTEND_FLOAT_LAYERS_H_
#define NFORGE_CORE_FRONTEND_FLOAT_LAYERS_H_

#include "core/graph/graph.h"

namespace nforge::core {

// A quantizer that leaves one convolution's weights in float, and not the others', was told to. So
// each such layer of a translated model gets `keep_float`. If all layers of a kind are float, the
// quantizer more likely does not know that kind.
void KeepExcludedLayersInFloat(Graph& translated);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_FLOAT_LAYERS_H_

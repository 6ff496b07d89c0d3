#ifndef NFORGE_CORE_OPS_PHASES_H_
#define NFORGE_CORE_OPS_PHASES_H_

#include "core/ir/builder.h"

namespace nforge::core {

// The results of a transposed convolution that lie one stride apart all use the same few taps of
// its kernel. So each such phase is a plain convolution, and no weight meets an inserted zero.

// The kernel of those convolutions.
ir::Pair TapsOfPhase(const ir::Window& window);

// The whole transposed convolution of x, with nothing cut from it. The weights are
// [out, in, height, width]. The sizes of `out` are multiples of the strides.
ir::TensorId ConvolveByPhases(ir::Builder& builder, ir::TensorId x, const ir::Filter& filter,
                              const ir::Window& window, const Shape& out);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_PHASES_H_

#ifndef NFORGE_CORE_PASSES_QUANTIZE_NOISE_H_
#define NFORGE_CORE_PASSES_QUANTIZE_NOISE_H_

#include <vector>

#include "core/ir/program.h"

namespace nforge::core {

// An estimate of how much the compiler's own rounding weighs. Two variances travel through the
// quantized program: that of the rounding which the graph has (at the inputs and the output), and
// that of the tensors marked in `newly_rounded`. The result is the largest ratio of the second's
// standard deviation to the first's at any output.
double AddedNoiseRatio(const ir::Program& program, const std::vector<bool>& newly_rounded);

// Above this, a float stretch stays on the CPU. A residual chain reaches it after about ten
// additions; a convolution whose range is known only from its weights, at a fan-in of about 25.
inline constexpr double kMaxAddedNoiseRatio = 4;

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_NOISE_H_

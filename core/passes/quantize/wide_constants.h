#ifndef NFORGE_CORE_PASSES_QUANTIZE_WIDE_CONSTANTS_H_
#define NFORGE_CORE_PASSES_QUANTIZE_WIDE_CONSTANTS_H_

#include <memory>
#include <optional>

#include "core/ir/builder.h"
#include "core/target/target.h"

namespace nforge::core {

// Float constants that span many decades, which one 8-bit scale cannot hold.

// Coarsens those channels of the weights whose bias would overflow int32. Beside such a bias the
// weights are negligible. A sum of over 60,000 products may need coarser weights too.
std::shared_ptr<const ir::Filter> MakeRoomForBias(std::shared_ptr<const ir::Filter> filter,
                                                  ir::Quant input);

// Whether rounding `factors` to one scale moves a product by more than the graph's own rounding of
// the other operand and of the result does.
bool RoundingLosesFactors(const ir::Constant& factors, ir::Quant input, ir::Quant output);

// x times `factors` as a depthwise convolution, which has a scale for each. Nothing if the target
// cannot have so many channels, or if x is broadcast. Every tensor that this adds is quantized.
std::optional<ir::TensorId> MultiplyByConvolution(ir::Builder& builder, const Target& target,
                                                  ir::TensorId x, const ir::Constant& factors,
                                                  ir::Quant output);

// Whether a tenth of the factors are so small that their products vanish in a range that is
// derived from the largest.
bool DerivedRangeLosesFactors(const ir::Constant& factors);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_WIDE_CONSTANTS_H_

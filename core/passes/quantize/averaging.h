#ifndef NFORGE_CORE_PASSES_QUANTIZE_AVERAGING_H_
#define NFORGE_CORE_PASSES_QUANTIZE_AVERAGING_H_

#include <optional>

#include "core/ir/builder.h"
#include "core/target/target.h"

namespace nforge::core {

// The NPU's MEAN, SUM and AVERAGE_POOL_2D keep their input's scale, which is far too coarse for a
// mean and too narrow for a sum. A depthwise convolution with equal weights has no such rule.
class AveragingConvolution {
 public:
  // Nothing if the convolution would exceed the target's limits.
  static std::optional<AveragingConvolution> Plan(const ir::Op& op, const Shape& in,
                                                  const Shape& out, const Target& target);

  // A small even window gives many exact halves. The pool rounds them by the sign of the stored
  // value, and a convolution away from the real zero. PyTorch multiplies by the scale's float
  // reciprocal, and where that is too large it sides with the convolution about two times in three.
  static bool BreaksTiesBetter(const ir::Op& op, ir::Quant quant);

  // Every tensor that this adds is quantized.
  ir::TensorId Build(ir::Builder& builder, ir::TensorId x, ir::Quant quant) const;

 private:
  ir::TensorId Convolve(ir::Builder& builder, ir::TensorId x, ir::Quant quant) const;

  // The input is transposed by `order_` and then viewed as the image `image_`.
  Permutation order_;
  Shape image_;
  ir::Window window_;
  // The limit on a filter counts its channels, so each convolution takes this many at most.
  int64_t group_ = 0;
  // If the window is still too large, runs of this many in a row are averaged first, at the input's
  // scale. The shorter they are, the more of them there are and the better their rounding cancels.
  int64_t run_ = 1;
  double weight_ = 1;
  Shape out_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_AVERAGING_H_

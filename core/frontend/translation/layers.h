#ifndef NFORGE_CORE_FRONTEND_TRANSLATION_LAYERS_H_
#define NFORGE_CORE_FRONTEND_TRANSLATION_LAYERS_H_

#include "core/frontend/translation/graph_writer.h"

namespace nforge::core {

// Calls that compute, with images and weights in PyTorch's order of axes. Each checks its
// arguments, and works out the result's shape.

// One number for each spatial axis.
struct Window {
  Dims size;
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;

  // Without padding. An empty `stride` or `dilation` is all ones.
  static Window Of(Dims size, Dims stride, Dims dilation);
  int64_t extent(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  // So that there is a window for each stride of `image`. An odd element goes after it, or before.
  void PadAsSame(const Shape& image, bool odd_goes_after = true);
};

// `name` is ATen's, such as "tanh".
Ref Unary(GraphWriter& g, std::string_view name, Ref x);
// `name` has the overload, such as "add.Tensor".
Ref Binary(GraphWriter& g, std::string_view name, Ref a, Ref b);
Ref Clamp(GraphWriter& g, Ref x, ir::Interval bounds);
Ref LeakyRelu(GraphWriter& g, Ref x, double slope);
// The slopes broadcast to x, and vary along one axis at most.
Ref Prelu(GraphWriter& g, Ref x, const ir::Constant& slopes);
Ref Softmax(GraphWriter& g, Ref x, int axis, std::string_view op = "aten._softmax.default");
// `name` is "mean.dim", "sum.dim_IntList", "amax.default" or "amin.default".
Ref Reduce(GraphWriter& g, std::string_view name, Ref x, Dims axes, bool keeps_axes);

// `bias` may be absent.
Ref Linear(GraphWriter& g, Ref x, Ref weights, Ref bias);
Ref MatMul(GraphWriter& g, Ref a, Ref b);
Ref Convolve(GraphWriter& g, Ref x, Ref weights, Ref bias, const Window& window, int64_t groups);
// The window's padding is cut from the result. A negative `after` adds to it.
Ref ConvolveTransposed(GraphWriter& g, Ref x, Ref weights, Ref bias, const Window& window,
                       int64_t groups);

enum class Pooling : uint8_t { kMax, kAverageWithPadding, kAverageWithoutPadding };
Ref Pool(GraphWriter& g, Pooling kind, Ref x, Window window, bool ceil_mode = false);

Ref ResizeNearest(GraphWriter& g, Ref x, const Dims& size);
Ref ResizeBilinear(GraphWriter& g, Ref x, const Dims& size, bool align_corners);

// The NPU's weights have the zero point 0. A channel that does not fit around that is rounded to a
// coarser scale, with a warning, but only if `may_round`.
ir::Constant SymmetricWeights(GraphWriter& g, const ir::Constant& given, int output_axis,
                              bool may_round);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TRANSLATION_LAYERS_H_

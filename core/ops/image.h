#ifndef NFORGE_CORE_OPS_IMAGE_H_
#define NFORGE_CORE_OPS_IMAGE_H_

#include "core/ops/lowering.h"

namespace nforge::core {

// What convolutions, pools and resizes have in common.

inline constexpr Rule kImageRank = {
    .code = "image_rank",
    .sentence = "The input must be a batch of 2-D images, of rank 4.",
    .advice = "Add the missing axes with unsqueeze.",
    .rewrite = "A 1-D or unbatched input gets axes of size 1."};

inline constexpr Rule kWindowSize = {"window_size",
                                     "Kernel, stride and dilation must each be at most {}.",
                                     "Use several layers with smaller ones.", &Target::max_window};

// A shape with `spatial` trailing axes, with or without a batch, as [N, C, H, W].
Shape AsImageShape(const Shape& shape, int spatial);

// The first operand in that shape.
ir::TensorId ImageOperand(Lowering& call, int spatial);

// One value for each of one or two spatial axes, as height and width.
ir::Pair AsPair(const Dims& values, int64_t missing_height);

void RequireWindowLimit(Lowering& call, std::string_view what, ir::Pair values);

// Prepares x for `window`, so that it gives `out` with the first window starting at -`before`:
// with SAME padding if that does it and is allowed, else with a pad of `value`.
ir::TensorId PadForWindow(ir::Builder& builder, ir::TensorId x, ir::Window& window, ir::Pair before,
                          const Shape& out, double value, bool allow_same = true);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_IMAGE_H_

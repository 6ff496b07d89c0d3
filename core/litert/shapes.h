#ifndef NFORGE_CORE_LITERT_SHAPES_H_
#define NFORGE_CORE_LITERT_SHAPES_H_

#include <array>
#include <optional>
#include <vector>

#include "core/litert/operator_view.h"

namespace nforge::core::litert {

// The shapes of an operator's results, from those of its operands. A file's own may be stale, since
// LiteRT works them out again. Nothing if there is no rule for the operator, or if a size is known
// only when the model runs. All of these throw Refusal for operands that do not fit, and
// expect the operands' shapes to be plausible.
std::optional<std::vector<Shape>> InferShapes(const OperatorView& op);

// No size is negative, and there are not too many axes or elements.
bool IsPlausible(const Shape& shape);

// Of a convolution or a pool: height, then width.
struct WindowPlan {
  static WindowPlan Of(const OperatorView& op);

  std::array<int64_t, 2> size = {1, 1}, stride = {1, 1}, dilation = {1, 1};
  // The padding before the input, or for TRANSPOSE_CONV what is cut from the start of the result.
  std::array<int64_t, 2> before = {};
  std::array<int64_t, 2> output = {};
  Activation activation = Activation::NONE;
};

// Of a SLICE or a STRIDED_SLICE. The first three have an entry for each axis of the input.
struct SlicePlan {
  static SlicePlan Of(const OperatorView& op);

  Dims starts, counts, steps;
  Shape output;
};

// The samples that LiteRT's kernel picks along one axis. It computes in single precision.
Dims NearestSamples(const ResizeNearestOptions& options, int64_t length, int64_t count);

// The axis that CONCATENATION, PACK, UNPACK, SPLIT, SPLIT_V or GATHER works along.
int AxisOf(const OperatorView& op);

// For each axis of a reduction's input, whether it is reduced.
std::vector<bool> ReducedAxes(const OperatorView& op);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_SHAPES_H_

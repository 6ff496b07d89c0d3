#include <bit>
#include <cmath>

#include "core/ops/families.h"
#include "core/ops/image.h"
#include "core/ops/inference.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kBilinearScale = {"bilinear_scale",
                                 "A bilinear resize must scale each axis by a power of two up to "
                                 "{}; with align_corners that is (out - 1) / (in - 1).",
                                 "Choose such a size, or use nearest neighbours.",
                                 &Target::max_resize_scale};

constexpr Rule kNearestScale = {
    .code = "nearest_scale",
    .sentence = "A nearest resize must scale each axis by a power of two up to {}.",
    .advice = "Choose a whole scale factor.",
    .limit = &Target::max_resize_scale,
    .rewrite = "Any whole factor becomes several resizes and concatenations."};

template <int kSpatial>
void InferResize(Inference& call) {
  Shape out = call.in();
  if (Rank(out) != kSpatial + 2)
    return call.Fail("the input has rank ", Rank(out), ", and needs ", kSpatial + 2);
  if (call.Has("output_size") == call.Has("scale_factors")) {
    return call.Fail("it needs either 'output_size' or 'scale_factors'");
  }
  if (call.Has("output_size")) {
    std::ranges::copy(call.Sizes("output_size", kSpatial, 1), out.begin() + 2);
    return call.Result(out);
  }
  const std::span<const Value> factors = call.Get("scale_factors").items;
  if (factors.size() != kSpatial) return call.Fail("it needs ", kSpatial, " scale factors");
  for (int i = 0; i < kSpatial; ++i) {
    const double size = std::floor(static_cast<double>(out[2 + i]) * factors[i].real);
    if (!(size >= 1 && size <= kMaxSizeArgument))
      return call.Fail("the scale factor ", factors[i].real, " gives no valid size");
    out[2 + i] = static_cast<int64_t>(size);
  }
  call.Result(out);
}

// The factor by which PyTorch spaces its samples along each axis. A given factor counts even where
// the output's size was rounded.
std::array<double, 2> Scales(const Call& call, const Shape& in, const Shape& out) {
  const std::span<const Value> factors = call.Get("scale_factors").items;
  const int64_t corner = call.Bool("align_corners") ? 1 : 0;
  std::array<double, 2> scales = {};
  for (const int i : {0, 1}) {
    scales[i] = in[2 + i] == corner ? 0
                                    : static_cast<double>(out[2 + i] - corner) /
                                          static_cast<double>(in[2 + i] - corner);
  }
  if (corner == 0) std::ranges::transform(factors, scales.end() - factors.size(), &Value::real);
  return scales;
}

bool IsWhole(double scale) { return scale >= 1 && scale == std::floor(scale); }

bool IsNative(double scale, const Target& target) {
  return IsWhole(scale) && scale <= static_cast<double>(target.max_resize_scale) &&
         std::has_single_bit(static_cast<uint64_t>(scale));
}

void LowerBilinear(Lowering& call) {
  const auto [height, width] = Scales(call, call.in(), call.out());
  if (call.in() == call.out()) return call.Result(call.In());
  if (!call.Require(IsNative(height, call.target()) && IsNative(width, call.target()),
                    kBilinearScale, "the scale is ", height, " x ", width)) {
    return;
  }
  call.Result(call.builder().Add({.kind = OpKind::kResizeBilinear,
                                  .inputs = {call.In()},
                                  .align_corners = call.Bool("align_corners")},
                                 call.out()));
}

// Repeats each element along an axis.
TensorId RepeatElements(ir::Builder& b, TensorId x, int axis, int64_t times) {
  if (times == 1) return x;
  Shape spread = b.shape(x), out = spread;
  spread.insert(spread.begin() + axis + 1, 1);
  out[axis] *= times;
  return b.Reshape(b.Tile(b.Reshape(x, spread), axis + 1, times), out);
}

template <int kSpatial>
void LowerNearest(Lowering& call) {
  ir::Builder& b = call.builder();
  TensorId x = ImageOperand(call, kSpatial);
  const auto [height, width] = Scales(call, b.shape(x), AsImageShape(call.out(), kSpatial));
  if (call.Require(IsWhole(height) && IsWhole(width), kNearestScale, "the scale is ", height, " x ",
                   width)) {
    call.RequireOrRewrite(IsNative(height, call.target()) && IsNative(width, call.target()),
                          kNearestScale, "the scale is ", height, " x ", width);
  }
  if (call.failed()) return;
  ir::Pair left = {static_cast<int64_t>(height), static_cast<int64_t>(width)};
  while (left[0] % 2 == 0 || left[1] % 2 == 0) {
    Shape next = b.shape(x);
    for (const int i : {0, 1}) {
      const int64_t factor = std::min(left[i] & -left[i], call.target().max_resize_scale);
      next[2 + i] *= factor;
      left[i] /= factor;
    }
    x = b.Add({.kind = OpKind::kResizeNearest, .inputs = {x}}, next);
  }
  call.Result(RepeatElements(b, RepeatElements(b, x, 3, left[1]), 2, left[0]));
}

}  // namespace

OperatorList ResizeOperators() {
  constexpr std::string_view kNearest = "Tensor input, int[]? output_size, Scalar[]? scale_factors";
  return {
      {{"aten.upsample_nearest2d.vec"},
       QuantizerKind::kMoves,
       kNearest,
       InferResize<2>,
       LowerNearest<2>,
       {&kNearestScale},
       Role::kImage},
      {{"aten.upsample_nearest1d.vec"},
       QuantizerKind::kMoves,
       kNearest,
       InferResize<1>,
       LowerNearest<1>,
       {&kImageRank, &kNearestScale},
       Role::kImage},
      {{"aten.upsample_bilinear2d.vec"},
       QuantizerKind::kMoves,
       "Tensor input, int[]? output_size, bool align_corners, Scalar[]? scale_factors",
       InferResize<2>,
       LowerBilinear,
       {&kBilinearScale},
       Role::kImage},
  };
}

}  // namespace nforge::core

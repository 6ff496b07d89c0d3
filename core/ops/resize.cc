#include <bit>
#include <cmath>

#include "core/ops/families.h"
#include "core/ops/gather.h"
#include "core/ops/image.h"
#include "core/ops/inference.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kBilinearScale = {
    .code = "bilinear_scale",
    .sentence =
        "A bilinear resize must scale each axis by a power of two up to {}; with align_corners "
        "that is (out - 1) / (in - 1).",
    .advice = "Choose such a size, or use nearest neighbours.",
    .limit = &Target::max_resize_scale,
    .rewrite = "Any other becomes a linear layer for each axis, with weights in 127ths.",
    .level = RewriteLevel::kAll};

constexpr Rule kNearestScale = {
    .code = "nearest_scale",
    .sentence = "A nearest resize must scale each axis by a power of two up to {}.",
    .advice = "Choose such a size.",
    .limit = &Target::max_resize_scale,
    .rewrite = "Any other becomes resizes, slices and concatenations."};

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

// The two weights of each result add up to exactly 1, so that a flat image stays as it is.
TensorId Interpolate(ir::Builder& b, TensorId x, int axis, int64_t count, double scale,
                     bool align_corners) {
  const int64_t length = b.shape(x)[axis];
  if (length == count && scale == 1) return x;
  if (length == 1) return b.Tile(x, axis, count);
  constexpr int8_t kOne = 127;
  CostLimit::Use(count, length);
  std::vector<int8_t> weights(count * length);
  for (int64_t i = 0; i < count; ++i) {
    const double shift = align_corners ? 0 : 0.5;
    const double at = scale == 0 ? 0
                                 : std::clamp((static_cast<double>(i) + shift) / scale - shift, 0.0,
                                              static_cast<double>(length - 1));
    const int64_t first = std::min(static_cast<int64_t>(at), length - 2);
    const auto second = static_cast<int8_t>(std::lrint(kOne * (at - static_cast<double>(first))));
    weights[i * length + first] = static_cast<int8_t>(kOne - second);
    weights[i * length + first + 1] = second;
  }
  const ir::Filter filter = {
      ir::Constant::FromValues<int8_t>(DataType::kInt8, {count, length}, weights)
          .WithQuant({1.0F / kOne, 0})
          .AsRounded(),
      std::vector<double>(count)};
  const Permutation order = axis == 2 ? Permutation{0, 1, 3, 2} : Permutation{0, 1, 2, 3};
  x = b.Transpose(x, order);
  Shape out = b.shape(x);
  out[3] = count;
  const int64_t rows = NumElements(out) / count;
  x = b.Add({.kind = OpKind::kFullyConnected,
             .inputs = {b.Reshape(x, {rows, length})},
             .filter = std::make_shared<const ir::Filter>(filter)},
            {rows, count});
  return b.Transpose(b.Reshape(x, out), order);
}

void LowerBilinear(Lowering& call) {
  ir::Builder& b = call.builder();
  const auto [height, width] = Scales(call, call.in(), call.out());
  const bool aligns = call.Bool("align_corners");
  if (call.in() == call.out()) return call.Result(call.In());
  if (IsNative(height, call.target()) && IsNative(width, call.target()))
    return call.Result(
        b.Add({.kind = OpKind::kResizeBilinear, .inputs = {call.In()}, .align_corners = aligns},
              call.out()));
  call.RequireOrRewrite(false, kBilinearScale, "the scale is ", height, " x ", width);
  if (call.failed()) return;
  const TensorId wide = Interpolate(b, call.In(), 3, call.out()[3], width, aligns);
  call.Result(Interpolate(b, wide, 2, call.out()[2], height, aligns));
}

// As PyTorch's kernel picks them, which is in single precision.
Dims NearestIndices(const Call& call, int axis, int64_t length, int64_t count) {
  const std::span<const Value> factors = call.Get("scale_factors").items;
  const bool is_given = !factors.empty() && (axis == 3 || factors.size() == 2);
  const float step = is_given
                         ? static_cast<float>(1 / (axis == 3 ? factors.back() : factors[0]).real)
                         : static_cast<float>(length) / static_cast<float>(count);
  CostLimit::Use(count, sizeof(int64_t));
  Dims indices(count);
  for (int64_t i = 0; i < count; ++i)
    indices[i] = std::min(static_cast<int64_t>(static_cast<float>(i) * step), length - 1);
  return indices;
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
  const Shape out = AsImageShape(call.out(), kSpatial);
  const auto [height, width] = Scales(call, b.shape(x), out);
  call.RequireOrRewrite(IsNative(height, call.target()) && IsNative(width, call.target()),
                        kNearestScale, "the scale is ", height, " x ", width);
  if (call.failed()) return;
  if (!IsWhole(height) || !IsWhole(width)) {
    for (const int axis : {3, 2})
      x = Gather(call, x, axis, NearestIndices(call, axis, b.shape(x)[axis], out[axis]));
    if (!call.failed()) call.Result(x);
    return;
  }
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
       {&kNearestScale, &kManyRuns},
       Role::kImage},
      {{"aten.upsample_nearest1d.vec"},
       QuantizerKind::kMoves,
       kNearest,
       InferResize<1>,
       LowerNearest<1>,
       {&kImageRank, &kNearestScale, &kManyRuns},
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

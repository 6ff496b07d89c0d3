#include <cmath>

#include "core/passes/quantize/composites.h"
#include "core/passes/quantize/wide_constants.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::Quant;
using ir::TensorId;
using enum ir::OpKind;

// In 8 bits, a variance and its reciprocal root are precise only near the top of their ranges. So
// there are three bands of deviations, each with a factor that saturates outside it. These are the
// steps at which each saturates below. The last reaches deviations of half a step.
constexpr double kLeastFactorSteps[] = {64, 64, 16};

// A tensor with zero point 0 whose squares add up to those of x - mean.
TensorId ForSquaring(Composer& c, TensorId x, std::optional<TensorId> mean) {
  const Quant in = c.quant(x);
  // Exactly twice the step would give many halves, and bias the sum.
  constexpr float kWidest = 2.1F;
  if (mean) return c.Binary(kSub, x, *mean, {kWidest * in.scale, 0});
  if (in.zero_point == 0) return x;
  const auto ratio = static_cast<float>(in.range().magnitude() / in.scale / 127);
  return c.Requantize(x, {(ratio > 1.9F ? kWidest : ratio) * in.scale, 0});
}

struct Bands {
  std::vector<Composer::Factor> factors;
  // Their product is this, over the deviation.
  double unit = 1;
};

// `centred` is [batch, positions, groups, channels], and no deviation is above `largest`.
Bands ReciprocalDeviation(Composer& c, TensorId centred, double largest, double epsilon) {
  const Shape shape = c.shape(centred);
  const int64_t rows = shape[0] * shape[2], count = shape[1] * shape[3];
  if (shape[1] > 1 && shape[2] > 1) centred = c.Transpose(centred, {0, 2, 1, 3});
  const TensorId row = c.Reshape(centred, {rows, 1, count}),
                 column = c.Reshape(centred, {rows, count, 1});
  const double added = epsilon * static_cast<double>(count);
  double top = largest * largest * static_cast<double>(count) + added;
  Bands bands = {.unit = 1 / std::sqrt(count)};
  for (const double least_steps : kLeastFactorSteps) {
    TensorId sum = c.MatMul(row, column, UpTo(top));
    if (added > top / 255 / 16)
      sum = c.Binary(kAdd, sum, c.Filled(3, std::min(added, top)), UpTo(top));
    const ir::Interval range = {1 / std::sqrt(top), 255 / least_steps / std::sqrt(top)};
    if (!bands.factors.empty()) bands.unit *= range.lo;
    bands.factors.push_back(
        {c.Reshape(c.Unary(kRsqrt, sum, UpTo(range.hi)), {shape[0], 1, shape[2], 1}), range});
    top = 1 / (range.hi * range.hi);
  }
  return bands;
}

}  // namespace

double LargestNormalized(const ir::Program& program, const Op& op) {
  const Shape& shape = program.shape(op.inputs[0]);
  const double possible = std::sqrt(shape[1] * shape[3]);
  const Quant out = program.quant(op.output);
  const std::vector<double> gains = op.filter->weights.Reals();
  double largest = 1;
  for (size_t i = 0; i < gains.size(); ++i) {
    if (gains[i] == 0) continue;
    const double bias = op.filter->bias[i], gain = std::abs(gains[i]);
    const double saturating = std::max(out.range().hi - bias, bias - out.range().lo) / gain;
    largest = std::max(largest, std::min(saturating, possible - out.scale / 2 / gain));
  }
  return largest;
}

// x - mean has nine bits. It is held exactly as two tensors, of what is above the mean and of what
// is below it. Both are normalized, and one depthwise convolution takes their difference.
TensorId BuildNorm(Composer& c, const Op& op) {
  const TensorId x = op.inputs[0];
  const Shape shape = c.shape(x);
  const Quant in = c.quant(x), upward = {in.scale, -128};
  std::optional<TensorId> mean;
  if (op.kind == kStandardize) mean = c.Reduce(kMean, x, shape[1] > 1 ? Dims{1, 3} : Dims{3});
  const Bands bands = ReciprocalDeviation(
      c, ForSquaring(c, x, mean), mean ? 127.5 * in.scale : in.range().magnitude(), op.value);

  const int64_t places = shape[0] * shape[1], channels = shape[2] * shape[3];
  const TensorId above = mean ? c.Binary(kSub, x, *mean, upward) : c.Requantize(x, upward);
  const TensorId below = c.Binary(kSub, mean ? *mean : c.Filled(4, 0), x, upward);
  const std::array halves = {c.Reshape(above, {places, 1, channels}),
                             c.Reshape(below, {places, 1, channels})};
  TensorId both = c.Reshape(c.Concat(halves, 1), {shape[0], 2 * shape[1], shape[2], shape[3]});
  both =
      c.MultiplyInBands(both, bands.factors, UpTo(LargestNormalized(c.program(), op) * bands.unit));

  std::vector<double> weights;
  for (const double gain : op.filter->weights.Reals())
    weights.insert(weights.end(), {gain / bands.unit, -gain / bands.unit});
  const auto filter = std::make_shared<const ir::Filter>(
      ir::Filter{ir::Constant::FromReals({channels, 1, 1, 2}, weights).QuantizedPerChannel(0),
                 op.filter->bias, /*is_gain=*/true});
  const TensorId image =
      c.Transpose(c.Reshape(both, {1, places, 2, channels}), Inverse(ChannelsLast()));
  const TensorId result = c.Add({.kind = kDepthwiseConv,
                                 .inputs = {image},
                                 .window = {.size = {1, 2}},
                                 .filter = MakeRoomForBias(filter, c.quant(image))},
                                {1, channels, places, 1}, c.quant(op.output));
  return c.Reshape(c.Transpose(result, ChannelsLast()), shape);
}

}  // namespace nforge::core

#include "core/passes/quantize/wide_constants.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/passes/quantize/kernel_limits.h"

namespace nforge::core {

std::shared_ptr<const ir::Filter> MakeRoomForBias(std::shared_ptr<const ir::Filter> filter,
                                                  ir::Quant input) {
  // Half of the accumulator is for the bias, and a little less for the products.
  constexpr double kMaxBiasSteps = 1 << 30, kMaxProducts = 0.99 * kMaxBiasSteps;
  const int64_t depth = NumElements(filter->weights.shape()) / std::ssize(filter->bias);
  const double levels = std::max(std::floor(kMaxProducts / 255 / static_cast<double>(depth)), 1.0);
  const bool is_too_deep = levels < 127 && !AccumulatorFits(*filter, input);
  std::vector<double> least_scales;
  bool fits = !is_too_deep;
  for (size_t i = 0; i < filter->bias.size(); ++i) {
    const double for_bias = std::abs(filter->bias[i]) / kMaxBiasSteps / input.scale,
                 own = filter->AccumulatorStep(i, {});
    fits &= for_bias * input.scale <= filter->AccumulatorStep(i, input);
    // A channel that fits keeps its steps, and so its values.
    least_scales.push_back(std::max(for_bias, is_too_deep ? own * 127 / levels : own));
  }
  if (fits) return filter;
  return std::make_shared<const ir::Filter>(
      ir::Filter{filter->weights.QuantizedPerChannel(0, least_scales), filter->bias});
}

bool RoundingLosesFactors(const ir::Constant& factors, ir::Quant input, ir::Quant output) {
  const ir::Quant quant = ir::Quant::Covering(factors.RealRange());
  return std::ranges::any_of(factors.Reals(), [&](double factor) {
    // Beyond this operand the result saturates anyway.
    const double operand =
        std::min(input.range().magnitude(), output.range().magnitude() / std::abs(factor));
    const double error = std::abs(quant.Real(quant.Stored(factor)) - factor) * operand;
    return error > 2 * std::max<double>(output.scale, input.scale * std::abs(factor));
  });
}

std::optional<ir::TensorId> MultiplyByConvolution(ir::Builder& builder, const Target& target,
                                                  ir::TensorId x, const ir::Constant& factors,
                                                  ir::Quant output) {
  const Shape shape = builder.shape(x);
  if (Broadcast(shape, factors.shape()) != shape) return std::nullopt;
  // The axes in [first, last) become the channels.
  int first = 0, last = Rank(shape);
  while (first < last && factors.shape()[first] == 1) ++first;
  while (last > first && factors.shape()[last - 1] == 1) --last;
  const int64_t channels = Product(shape, first, last);
  if (target.FilterVolume(1, 1, channels) > target.max_filter_volume) return std::nullopt;
  Shape varying(shape.size(), 1);
  std::copy(shape.begin() + first, shape.begin() + last, varying.begin() + first);

  const auto with = [&builder](ir::TensorId id, ir::Quant quant) {
    builder.program().tensors[id].quant = quant;
    return id;
  };
  const ir::Quant input = builder.program().quant(x);
  const bool is_image = Rank(shape) == 4 && first == 1 && last == 2;
  const Permutation swap = {0, 2, 1, 3};
  if (!is_image) {
    const Shape around = {1, Product(shape, 0, first), channels, Product(shape, last, Rank(shape))};
    x = with(builder.Transpose(with(builder.Reshape(x, around), input), swap), input);
  }
  x = builder.Add(
      {.kind = ir::OpKind::kDepthwiseConv,
       .inputs = {x},
       .filter = ir::GainFilter(factors.Expanded(varying).Reals(), std::vector<double>(channels))},
      builder.shape(x), output);
  return is_image ? x
                  : with(builder.Reshape(with(builder.Transpose(x, swap), output), shape), output);
}

bool DerivedRangeLosesFactors(const ir::Constant& factors) {
  std::vector<double> sizes = factors.Reals();
  std::erase(sizes, 0);
  if (sizes.empty()) return false;
  for (double& size : sizes) size = std::abs(size);
  const auto tenth = sizes.begin() + std::ssize(sizes) / 10;
  std::ranges::nth_element(sizes, tenth);
  return *tenth < std::ranges::max(sizes) / 256;
}

}  // namespace nforge::core

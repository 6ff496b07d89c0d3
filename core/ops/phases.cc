#include "core/ops/phases.h"

#include "core/base/cost_limit.h"

namespace nforge::core {
namespace {

// Its output channels are [phase of the rows, phase of the columns, out].
ir::Filter FilterOfPhases(const ir::Filter& filter, const ir::Window& window) {
  const Shape& given = filter.weights.shape();
  const ir::Pair taps = TapsOfPhase(window);
  const int64_t phases = window.stride[0] * window.stride[1], kernels = given[0] * given[1];
  const Shape shape = {NumElements({phases, given[0]}), given[1], taps[0], taps[1]};
  CostLimit::Keep(NumElements(shape));
  CostLimit::Keep(shape[0], 2 * sizeof(double));
  const SharedBytes stored = filter.weights.RowMajor();
  std::string bytes(NumElements(shape), 0);
  for (int64_t i = 0; i < filter.weights.bytes(); ++i) {
    const int64_t kernel = i / (given[2] * given[3]),
                  y = i / given[3] % given[2] * window.dilation[0],
                  x = i % given[3] * window.dilation[1];
    const int64_t phase = y % window.stride[0] * window.stride[1] + x % window.stride[1];
    // A later tap reaches back to an earlier input.
    const int64_t row = taps[0] - 1 - y / window.stride[0],
                  column = taps[1] - 1 - x / window.stride[1];
    bytes[((phase * kernels + kernel) * taps[0] + row) * taps[1] + column] = stored.data()[i];
  }
  const std::vector<float>& scales = filter.weights.quantization()->scales;
  ir::ChannelQuant quant;
  std::vector<double> bias;
  for (int64_t phase = 0; phase < phases; ++phase) {
    bias.insert(bias.end(), filter.bias.begin(), filter.bias.end());
    if (phase == 0 || scales.size() > 1)
      quant.scales.insert(quant.scales.end(), scales.begin(), scales.end());
  }
  quant.zero_points.resize(quant.scales.size());
  const ir::Constant weights = ir::Constant(DataType::kInt8, shape, SharedBytes(std::move(bytes)))
                                   .WithQuantization(std::move(quant), 0);
  return {filter.weights.is_rounded() ? weights.AsRounded() : weights, std::move(bias)};
}

}  // namespace

ir::Pair TapsOfPhase(const ir::Window& window) {
  return {CeilDiv(window.extent(0), window.stride[0]), CeilDiv(window.extent(1), window.stride[1])};
}

ir::TensorId ConvolveByPhases(ir::Builder& builder, ir::TensorId x, const ir::Filter& filter,
                              const ir::Window& window, const Shape& out) {
  const Shape in = builder.shape(x);
  const ir::Pair taps = TapsOfPhase(window), stride = window.stride;
  const int64_t height = out[2] / stride[0], width = out[3] / stride[1];
  x = builder.Pad(ir::OpKind::kPad, x, {0, 0, taps[0] - 1, taps[1] - 1},
                  {0, 0, height - in[2], width - in[3]});
  x = builder.Add({.kind = ir::OpKind::kConv,
                   .inputs = {x},
                   .window = {.size = taps},
                   .filter = std::make_shared<const ir::Filter>(FilterOfPhases(filter, window))},
                  {out[0], stride[0] * stride[1] * out[1], height, width});
  x = builder.Reshape(x, {out[0], stride[0], stride[1], out[1], height, width});
  return builder.Reshape(builder.Transpose(x, {0, 3, 4, 1, 5, 2}), out);
}

}  // namespace nforge::core

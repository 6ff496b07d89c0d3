#include "core/passes/expand/ramps.h"

#include <array>
#include <cmath>
#include <utility>

#include "core/ir/builder.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

constexpr int kUnitsPerStep = 4;
constexpr int kMaxRise = 127;

ir::Op Convolution(ir::Program& model, ir::TensorId x, const ir::Constant& weights,
                   const std::vector<int32_t>& bias) {
  ir::ChannelQuant steps = *weights.quantization();
  for (float& scale : steps.scales) scale *= model.quant(x).scale;
  const ir::Constant stored =
      ir::Constant::FromValues<int32_t>(DataType::kInt32, {std::ssize(bias)}, bias)
          .WithQuantization(std::move(steps), 0);
  return {.kind = kConv,
          .inputs = {x, model.AddConstant(weights.Transposed(ChannelsLast())),
                     model.AddConstant(stored)},
          .filter = std::make_shared<const ir::Filter>(ir::Filter{weights, stored.Reals()})};
}

}  // namespace

Ramps FitRamps(absl::FunctionRef<double(double)> function, ir::Quant input, ir::Quant output) {
  std::array<double, 256> steps = {};
  for (int i = 0; i < 256; ++i) {
    const double value = function(input.Real(i - 128));
    steps[i] = output.range().Clamp(std::isnan(value) ? -ir::kInfinity : value) / output.scale;
  }
  // Near the function, and where it rounds to the same step.
  const auto knot = [&steps](int i) {
    const auto whole = static_cast<int>(kUnitsPerStep * std::round(steps[i]));
    return std::clamp(static_cast<int>(std::lrint(kUnitsPerStep * steps[i])), whole - 1, whole + 1);
  };
  const auto is_straight = [&](int from, int to) {
    const int rise = knot(to) - knot(from);
    // A ramp is itself rounded, to within 0.75 of its 255 steps, and the sum is rounded twice.
    const double leeway = 0.49 - 0.75 / 255 * std::abs(rise) / kUnitsPerStep;
    for (int i = from + 1; i < to; ++i) {
      const double on_line = knot(from) + static_cast<double>(rise) * (i - from) / (to - from);
      if (std::abs(on_line / kUnitsPerStep - std::round(steps[i])) > leeway) return false;
    }
    return std::abs(rise) <= kMaxRise;
  };
  Ramps fitted = {knot(0)};
  for (int from = 0, to = 255; from < 255; from = std::exchange(to, 255)) {
    while (to > from + 1 && !is_straight(from, to)) --to;
    // A jump between two neighbours can take several.
    for (int left = knot(to) - knot(from); left != 0; left -= fitted.ramps.back().rise)
      fitted.ramps.push_back(
          {from - 128, to - 128, static_cast<int8_t>(std::clamp(left, -kMaxRise, kMaxRise))});
  }
  if (fitted.ramps.empty()) fitted.ramps.push_back({-128, 127, 0});
  return fitted;
}

void BuildRamps(ir::Program& model, const ir::Op& op, const Ramps& fitted) {
  const ir::Quant in = model.quant(op.inputs[0]), out = model.quant(op.output);
  const Shape shape = model.shape(op.output);
  const int64_t count = std::ssize(fitted.ramps), rows = NumElements(shape) / shape.back();
  // LiteRT rounds twice when it rescales. Spare bits in the accumulator hide the first time.
  constexpr int8_t kStored = 64;
  constexpr ir::Quant kZeroToOne = {1.0F / 255, -128};
  ir::ChannelQuant slopes = {{}, std::vector<int32_t>(count)};
  std::vector<int32_t> starts;
  std::vector<int8_t> rises;
  for (const auto& [from, to, rise] : fitted.ramps) {
    slopes.scales.push_back(1 / (in.scale * static_cast<float>(kStored * (to - from))));
    starts.push_back(kStored * (in.zero_point - from));
    rises.push_back(rise);
  }
  const ir::Constant spread = ir::Constant::FromValues<int8_t>(DataType::kInt8, {count, 1, 1, 1},
                                                               std::vector(count, kStored))
                                  .WithQuantization(std::move(slopes), 0);
  const ir::Constant sum =
      ir::Constant::FromValues<int8_t>(DataType::kInt8, {1, count, 1, 1}, rises)
          .WithQuant({out.scale / kUnitsPerStep, 0});

  ir::Builder builder(model);
  builder.set_source(op.source);
  const Shape column = {1, rows, shape.back(), 1};
  ir::TensorId x = builder.Add({.kind = kReshape, .inputs = op.inputs}, column, in);
  x = builder.Add(Convolution(model, x, spread, starts), {1, rows, shape.back(), count},
                  kZeroToOne);
  x = builder.Add(Convolution(model, x, sum, {255 * fitted.first}), column, out);
  model.ops.push_back({.kind = kReshape, .inputs = {x}, .output = op.output, .source = op.source});
}

}  // namespace nforge::core

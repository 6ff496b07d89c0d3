#include "core/passes/expand/ramps.h"

#include <array>
#include <cmath>
#include <utility>

#include "core/ir/builder.h"
#include "core/passes/expand/expand.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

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

// A jump between two neighbours can take several ramps.
void AddRise(Ramps& fitted, int from, int to, int rise) {
  for (; rise != 0; rise -= fitted.ramps.back().rise)
    fitted.ramps.push_back(
        {from - 128, to - 128, static_cast<int8_t>(std::clamp(rise, -kMaxRise, kMaxRise))});
}

// A ramp is itself rounded, to within 0.75 of its 255 steps, and the sum is rounded twice.
double Leeway(int rise, int units) { return 0.49 - 0.75 / 255 * std::abs(rise) / units; }

}  // namespace

Steps StepsOf(absl::FunctionRef<double(double)> function, ir::Quant input, ir::Quant output) {
  Steps steps = {};
  for (int i = 0; i < 256; ++i) {
    const double value = function(input.Real(i - 128));
    steps[i] = std::isnan(value) ? 0 : output.range().Clamp(value) / output.scale;
  }
  return steps;
}

Ramps FitFewRamps(const Steps& steps) {
  constexpr int kUnits = 3;
  const auto nearest = [&steps](int i) { return static_cast<int>(std::lrint(kUnits * steps[i])); };
  Ramps fitted = {kUnits, nearest(0)};
  for (int from = 0, level = fitted.first; from < 255;) {
    int best_to = from + 1, best_level = nearest(best_to);
    // The slopes of the lines from here that stay near the function. Each point narrows them.
    ir::Interval slopes;
    for (int to = from + 1; to < 256; ++to) {
      const int rise = nearest(to) - level, run = to - from;
      const double wanted = kUnits * steps[to] - level;
      const double leeway = kUnits * Leeway(kMaxRise, kUnits);
      slopes = {std::max(slopes.lo, (wanted - leeway) / run),
                std::min(slopes.hi, (wanted + leeway) / run)};
      if (slopes.empty()) break;
      for (const int near : {rise + 1, rise - 1, rise}) {
        const double slope = static_cast<double>(near) / run;
        if (std::abs(near) > kMaxRise || !slopes.Contains({slope, slope})) continue;
        best_to = to;
        best_level = level + near;
      }
    }
    AddRise(fitted, from, best_to, best_level - level);
    from = best_to;
    level = best_level;
  }
  if (fitted.ramps.empty()) fitted.ramps.push_back({-128, 127, 0});
  return fitted;
}

Ramps FitExactRamps(const Steps& steps) {
  constexpr int kUnitsPerStep = 4;
  // Near the function, and where it rounds to the same step.
  const auto knot = [&steps](int i) {
    const auto whole = static_cast<int>(kUnitsPerStep * std::round(steps[i]));
    return std::clamp(static_cast<int>(std::lrint(kUnitsPerStep * steps[i])), whole - 1, whole + 1);
  };
  const auto is_straight = [&](int from, int to) {
    const int rise = knot(to) - knot(from);
    const double leeway = Leeway(rise, kUnitsPerStep);
    for (int i = from + 1; i < to; ++i) {
      const double on_line = knot(from) + static_cast<double>(rise) * (i - from) / (to - from);
      if (std::abs(on_line / kUnitsPerStep - std::round(steps[i])) > leeway) return false;
    }
    return std::abs(rise) <= kMaxRise;
  };
  Ramps fitted = {kUnitsPerStep, knot(0)};
  for (int from = 0, to = 255; from < 255; from = std::exchange(to, 255)) {
    while (to > from + 1 && !is_straight(from, to)) --to;
    AddRise(fitted, from, to, knot(to) - knot(from));
  }
  if (fitted.ramps.empty()) fitted.ramps.push_back({-128, 127, 0});
  return fitted;
}

void BuildRamps(ir::Program& model, const ir::Op& op, const Ramps& fitted,
                const ScratchGoal& goal) {
  const ir::Quant in = model.quant(op.inputs[0]), out = model.quant(op.output);
  const Shape shape = model.shape(op.output);
  const int64_t count = std::ssize(fitted.ramps), columns = shape.back() > 4096 ? 1 : shape.back(),
                rows = NumElements(shape) / columns;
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
          .WithQuant({out.scale / static_cast<float>(fitted.units), 0});

  ir::Builder builder(model);
  builder.set_source(op.source);
  const ir::TensorId all =
      builder.Add({.kind = kReshape, .inputs = op.inputs}, {1, rows, columns, 1}, in);
  const int64_t part_count =
      std::min<int64_t>(CeilDiv(NumElements(shape) * count, goal.ramp_bytes()),
                        goal.bytes == 0 ? kMaxMicroJoined : kMaxMicroJoined * kMaxMicroJoined);
  std::vector<ir::TensorId> parts;
  for (int64_t start = 0, height = CeilDiv(rows, part_count); start < rows; start += height) {
    height = std::min(height, rows - start);
    ir::TensorId x = builder.Slice(all, 1, start, height);
    model.tensors[x].quant = in;
    x = builder.Add(Convolution(model, x, spread, starts), {1, height, columns, count}, kZeroToOne);
    parts.push_back(builder.Add(Convolution(model, x, sum, {255 * fitted.first}),
                                {1, height, columns, 1}, out));
  }
  const ir::TensorId joined = builder.Concat(parts, 1);
  model.tensors[joined].quant = out;
  if (parts.size() > kMaxMicroJoined) {
    const ir::Op concat = model.ops.back();
    model.ops.pop_back();
    JoinInGroups(model, concat);
  }
  model.ops.push_back(
      {.kind = kReshape, .inputs = {joined}, .output = op.output, .source = op.source});
}

}  // namespace nforge::core

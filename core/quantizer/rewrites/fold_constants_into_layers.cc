#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <ranges>
#include <utility>

#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

// What an operator does to each of a layer's channels.
struct ChannelAffine {
  std::vector<double> gains, offsets;
};

// One value for each channel. Nothing if the constant varies within a channel, or is not finite.
std::optional<std::vector<double>> ByChannel(const ir::Constant& constant,
                                             const ChannelMap& channels, int64_t count) {
  const ir::Constant distinct = constant.Compact();
  const std::optional<Shape> common = Broadcast(distinct.shape(), channels.shape());
  if (!common || NumElements(*common) > 1 << 20) return std::nullopt;
  const std::vector<double> values = distinct.Expanded(*common).Reals();
  const std::vector<int> numbers = channels.Spread(*common);
  std::vector<double> result(count, std::nan(""));
  for (size_t i = 0; i < values.size(); ++i) {
    double& own = result[numbers[i]];
    // A value as large as a mask's would leave the layer's weights nothing.
    if (!(std::abs(values[i]) < 1e4) || (!std::isnan(own) && own != values[i])) return std::nullopt;
    own = values[i];
  }
  return result;
}

std::optional<ChannelAffine> AsAffine(const ir::Program& program, const Op& op, TensorId x,
                                      const ChannelMap& channels, int64_t count) {
  const Shape& shape = program.shape(x);
  if (program.shape(op.output) != shape) return std::nullopt;
  if (op.kind == kDepthwiseConv && op.window.size == ir::Pair{1, 1}) {
    const Shape along = {1, shape[kChannelAxis], 1, 1};
    auto gains = ByChannel(op.filter->weights.Reshaped(along), channels, count),
         offsets = ByChannel(ir::Constant::FromReals(along, op.filter->bias), channels, count);
    if (!gains || !offsets) return std::nullopt;
    return ChannelAffine{*std::move(gains), *std::move(offsets)};
  }
  const auto pair = op.kind == kAdd || op.kind == kSub || op.kind == kMul
                        ? WithConstant(program, op)
                        : std::nullopt;
  std::optional<std::vector<double>> values =
      pair ? ByChannel(*program.constant(pair->second), channels, count) : std::nullopt;
  if (!values) return std::nullopt;
  if (op.kind == kMul) return ChannelAffine{*std::move(values), std::vector<double>(count)};
  const bool is_subtracted = op.kind == kSub && op.inputs[1] == x;
  if (op.kind == kSub && !is_subtracted)
    std::ranges::transform(*values, values->begin(), std::negate());
  return ChannelAffine{std::vector<double>(count, is_subtracted ? -1 : 1), *std::move(values)};
}

std::shared_ptr<const ir::Filter> Folded(const ir::Filter& filter, const ChannelAffine& affine) {
  ir::Filter result = {filter.weights, filter.bias};
  for (size_t c = 0; c < result.bias.size(); ++c)
    result.bias[c] = result.bias[c] * affine.gains[c] + affine.offsets[c];
  if (std::ranges::any_of(affine.gains, [](double gain) { return gain != 1; })) {
    std::vector<float> weights = FloatsOf(filter.weights);
    const size_t depth = weights.size() / result.bias.size();
    for (size_t c = 0; c < result.bias.size(); ++c) {
      for (float& weight : std::span(weights).subspan(c * depth, depth))
        weight = static_cast<float>(weight * affine.gains[c]);
    }
    result.weights = FloatConstant(filter.weights.shape(), weights);
  }
  return std::make_shared<const ir::Filter>(std::move(result));
}

// The layer that reads `affine` of its input.
std::shared_ptr<const ir::Filter> FoldedAhead(const ir::Filter& filter,
                                              const ChannelAffine& affine) {
  const Shape& shape = filter.weights.shape();
  const auto taps = static_cast<size_t>(Product(shape, 2, Rank(shape)));
  const size_t channels = affine.gains.size();
  std::vector<float> weights = FloatsOf(filter.weights);
  std::vector<double> bias = filter.bias;
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t channel = i / taps % channels;
    bias[i / taps / channels] += weights[i] * affine.offsets[channel];
    weights[i] = static_cast<float>(weights[i] * affine.gains[channel]);
  }
  return std::make_shared<const ir::Filter>(ir::Filter{FloatConstant(shape, weights), bias});
}

}  // namespace

void FoldInputScaling(FloatModel& model) {
  ir::Program& program = model.program;
  const std::vector<std::vector<int>> readers = ReadersOf(program);
  const std::vector<int> first = FirstUsersOfWeights(program);
  for (const ir::Port& port : program.inputs) {
    std::vector<std::pair<Op*, TensorId>> steps;
    Op* layer = nullptr;
    bool is_padded = false;
    for (TensorId x = port.tensor; readers[x].size() == 1 && readers[x][0] != kOutside;) {
      Op& op = program.ops[readers[x][0]];
      if (op.kind == kConv && std::ranges::count(first, first[readers[x][0]]) == 1) layer = &op;
      if (op.kind == kPad && op.value == 0 &&
          program.shape(op.output)[kChannelAxis] == program.shape(x)[kChannelAxis]) {
        is_padded = true;
      } else if (op.kind == kTranspose || op.kind == kReshape || IsCast(op)) {
        steps.clear();
      } else if (!is_padded && (op.kind == kAdd || op.kind == kSub || op.kind == kMul)) {
        steps.emplace_back(&op, x);
      } else {
        break;
      }
      x = op.output;
    }
    if (layer == nullptr) continue;
    const int64_t count = program.shape(layer->inputs[0])[kChannelAxis];
    if (layer->filter->weights.shape()[1] != count) continue;
    for (const auto& [op, x] : std::views::reverse(steps)) {
      const auto channels = ChannelMap::Along(program.shape(x), kChannelAxis, 0);
      const std::optional<ChannelAffine> affine = AsAffine(program, *op, x, channels, count);
      // Padding stands for zeros after the offset, and would stand for zeros before it.
      if (!affine || ((is_padded || layer->window.same) && op->kind != kMul)) break;
      layer->filter = FoldedAhead(*layer->filter, *affine);
      *op = {.kind = kReshape, .inputs = {x}, .output = op->output, .source = layer->source};
      for (TensorId id = op->output; id != layer->output; id = program.ops[readers[id][0]].output)
        model.notes(id).twin = {};
    }
  }
  RemoveCopies(model);
}

void FoldConstantsIntoLayers(FloatModel& model) {
  ir::Program& program = model.program;
  const std::vector<std::vector<int>> readers = ReadersOf(program);
  const std::vector<int> first = FirstUsersOfWeights(program);
  std::vector<int> users(first.size());
  for (const int position : first) ++users[position];
  for (size_t position = 0; position < program.ops.size(); ++position) {
    if (!IsLayer(program.ops[position])) continue;
    TensorId x = program.ops[position].output;
    const int64_t count = program.shape(x)[kChannelAxis];
    ChannelAffine all = {std::vector<double>(count, 1), std::vector<double>(count)};
    std::vector<Op*> clamps;
    std::vector<TensorId> passed;
    bool has_folded = false;
    for (std::optional channels = ChannelMap::Along(program.shape(x), kChannelAxis, 0);
         channels && readers[x].size() == 1 && readers[x][0] != kOutside;) {
      Op& op = program.ops[readers[x][0]];
      passed.push_back(x);
      if (op.kind == kReshape || op.kind == kTranspose) {
        channels = channels->Moved(op, program.shape(op.output));
      } else if (op.kind == kClamp) {
        clamps.push_back(&op);
      } else {
        const std::optional<ChannelAffine> next = AsAffine(program, op, x, *channels, count);
        if (!next) break;
        // Only one positive gain for all passes through a clamp, and shared weights must stay so.
        const auto [least, most] = std::ranges::minmax(next->gains);
        const bool has_offsets =
            std::ranges::any_of(next->offsets, [](double offset) { return offset != 0; });
        if ((!clamps.empty() && (has_offsets || least <= 0 || least != most)) ||
            (users[position] != 1 && (least != 1 || most != 1)))
          break;
        for (Op* clamp : clamps)
          clamp->bounds = {clamp->bounds.lo * least, clamp->bounds.hi * least};
        for (int64_t c = 0; c < count; ++c) {
          all.gains[c] *= next->gains[c];
          all.offsets[c] = all.offsets[c] * next->gains[c] + next->offsets[c];
        }
        op = {.kind = kReshape,
              .inputs = {x},
              .output = op.output,
              .source = program.ops[position].source};
        for (const TensorId id : std::exchange(passed, {})) model.notes(id).twin = {};
        has_folded = true;
      }
      x = op.output;
    }
    if (has_folded) program.ops[position].filter = Folded(*program.ops[position].filter, all);
  }
  RemoveCopies(model);
}

}  // namespace nforge::core::quantizer

#include "core/quantizer/model/roundings.h"

#include <algorithm>
#include <cmath>

namespace nforge::core::quantizer {

std::optional<std::pair<TensorId, double>> AsScaling(const ir::Program& program, const Op& op) {
  const auto pair = op.kind == kMul ? WithConstant(program, op) : std::nullopt;
  const std::optional<double> factor = pair ? ScalarOf(program, pair->second) : std::nullopt;
  if (!pair || !factor || !std::isnormal(static_cast<float>(*factor))) return std::nullopt;
  return std::pair(pair->first, *factor);
}

std::vector<Rounding> FindRoundings(const FloatModel& model, std::span<const Chain> chains) {
  using enum Rounding;
  const ir::Program& program = model.program;
  const std::vector<std::vector<int>> readers = ReadersOf(program);
  std::vector<Rounding> roundings(program.tensors.size(), kNone);
  for (const ir::Port& port : program.inputs)
    roundings[port.tensor] = model.IsActivation(port.tensor) ? kOwn : kNone;
  for (const Chain& chain : chains) {
    for (size_t i = 0; chain.is_one_function && i + 1 < chain.ops.size(); ++i)
      roundings[program.ops[chain.ops[i]].output] = kInside;
  }
  for (const Op& op : program.ops) {
    Rounding& rounding = roundings[op.output];
    if (rounding == kInside || !model.IsActivation(op.output)) continue;
    const auto scaling = AsScaling(program, op);
    const bool continues =
        std::ranges::any_of(op.inputs, [&](TensorId id) { return roundings[id] == kInside; });
    const bool is_pad_of_pool = op.kind == kPad && std::isnan(op.value);
    // The mean of a whole image has a far smaller range, which is worth a slower operator.
    const bool is_local_average =
        op.kind == kAveragePool && Product(program.shape(op.output), 2, 4) > 1;
    if (is_pad_of_pool) {
      rounding = kInside;
    } else if (op.kind == kMaxPool || op.kind == kResizeBilinear || is_local_average ||
               (SelectsValues(op.kind) && !continues)) {
      rounding = kShared;
    } else if (scaling && !continues) {
      rounding = kScaled;
    } else if ((op.kind == kSigmoid || op.kind == kSoftmax || op.kind == kTanh) && !continues) {
      rounding = kForced;
    } else {
      rounding = kOwn;
    }
    if (rounding != kOwn || op.kind == kOpaque || model.notes(op.output).within ||
        readers[op.output].size() != 1 || readers[op.output][0] == kOutside)
      continue;
    const Op& reader = program.ops[readers[op.output][0]];
    if ((reader.kind == kClamp || AsScaling(program, reader)) &&
        !model.notes(reader.output).in_float && op.kind != kAveragePool && !IsReduction(op.kind))
      rounding = kInside;
  }
  return roundings;
}

std::vector<TensorId> MeasuredTensors(const std::vector<Rounding>& roundings) {
  std::vector<TensorId> measured;
  for (TensorId id = 0; id < std::ssize(roundings); ++id) {
    if (roundings[id] == Rounding::kOwn || roundings[id] == Rounding::kScaled ||
        roundings[id] == Rounding::kForced)
      measured.push_back(id);
  }
  return measured;
}

}  // namespace nforge::core::quantizer

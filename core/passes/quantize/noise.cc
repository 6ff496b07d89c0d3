#include "core/passes/quantize/noise.h"

#include <cmath>

#include "core/passes/quantize/composites.h"

namespace nforge::core {
namespace {

using ir::Op;
using enum ir::OpKind;

double Square(double x) { return x * x; }

double RoundingVariance(ir::Quant quant) { return Square(quant.scale) / 12; }

// Takes an activation to be spread evenly over its range.
double MeanSquare(const ir::Program& program, ir::TensorId id) {
  if (const ir::Constant* constant = program.constant(id))
    return Square(constant->RealRange().magnitude());
  return Square(program.quant(id).range().magnitude()) / 3;
}

double MeanSquareSlope(const ir::Program& program, const Op& op) {
  const ir::Quant in = program.quant(op.inputs[0]);
  const ir::Interval out = program.quant(op.output).range();
  constexpr int kStride = 15, kSamples = 17;
  double sum = 0;
  for (int i = 0; i < kSamples; ++i) {
    const auto at = [&](int sample) {
      return out.Clamp(Evaluate(op, in.Real(-128 + sample * kStride)));
    };
    const double slope = (at(i + 1) - at(i)) / (kStride * in.scale);
    if (std::isfinite(slope)) sum += Square(slope);
  }
  return sum / kSamples;
}

// Near zero these are so steep that one coarse step loses the result. A derived range says nothing
// of how many values lie there, so their added noise is taken at its worst.
double SteepestSquareSlope(const ir::Program& program, const Op& op) {
  const ir::Quant in = program.quant(op.inputs[0]);
  const ir::Interval out = program.quant(op.output).range();
  double steepest = 0;
  for (int stored = op.kind == kFunction ? -128 : in.zero_point; stored < 127; ++stored) {
    const double rise =
        out.Clamp(Evaluate(op, in.Real(stored + 1))) - out.Clamp(Evaluate(op, in.Real(stored)));
    steepest = std::max(steepest, std::abs(rise) / in.scale);
  }
  return Square(steepest);
}

// From the stored values, since an unrolled loop asks at each step.
double GainOfFilter(const ir::Filter& filter) {
  CostLimit::Use(filter.weights.bytes());
  const SharedBytes weights = filter.weights.RowMajor();
  const size_t channels = filter.bias.size(), depth = weights.size() / channels;
  double sum = 0;
  for (size_t channel = 0; channel < channels; ++channel) {
    int64_t squares = 0;
    for (const char stored : weights.view().substr(channel * depth, depth))
      squares += int64_t{static_cast<int8_t>(stored)} * static_cast<int8_t>(stored);
    sum += static_cast<double>(squares) * Square(filter.AccumulatorStep(channel, {}));
  }
  return sum / static_cast<double>(channels);
}

// The factor by which the variance of an error in one operand reaches the result.
double Gain(const ir::Program& program, const Op& op, size_t operand) {
  const Shape& in = program.shape(op.inputs[0]);
  const auto reduced = [&] {
    return static_cast<double>(NumElements(in)) /
           static_cast<double>(NumElements(program.shape(op.output)));
  };
  if (IsComposite(op.kind)) return GainOfComposite(program, op, operand);
  if (op.filter) return GainOfFilter(*op.filter);
  switch (op.kind) {
    case kMul:
      return MeanSquare(program, op.inputs[1 - operand]);
    case kPrelu:
      return operand == 0 ? 1 : MeanSquare(program, op.inputs[0]);
    case kBatchMatMul:
      return MeanSquare(program, op.inputs[1 - operand]) * static_cast<double>(in.back());
    case kFunction:
    case kExp:
    case kLog:
    case kRsqrt:
    case kSigmoid:
    case kTanh:
      return MeanSquareSlope(program, op);
    case kSoftmax:
      return 1 / Square(static_cast<double>(in[op.axes[0]]));
    case kAveragePool:
      return 1 / static_cast<double>(op.window.size[0] * op.window.size[1]);
    case kMean:
      return 1 / reduced();
    case kSum:
      return reduced();
    default:
      return 1;
  }
}

}  // namespace

double AddedNoiseRatio(const ir::Program& program, const std::vector<bool>& newly_rounded) {
  std::vector<double> given(program.tensors.size()), added(program.tensors.size());
  for (const ir::Port& port : program.inputs)
    given[port.tensor] = RoundingVariance(program.quant(port.tensor));
  for (ir::TensorId id = 0; id < std::ssize(added); ++id) {
    if (newly_rounded[id]) added[id] = RoundingVariance(program.quant(id));
  }
  for (const Op& op : program.ops) {
    // An element of a selection comes from one operand, and of anything else from all of them.
    const auto combine = [&op](double sum, double term) {
      return SelectsValues(op.kind) ? std::max(sum, term) : sum + term;
    };
    double from_given = 0, from_added = 0;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const double gain = Gain(program, op, i);
      from_given = combine(from_given, gain * given[op.inputs[i]]);
      const bool has_pole = op.kind == kLog || op.kind == kRsqrt || op.kind == kFunction;
      // At its worst, a divisor is one step.
      const double worst_gain =
          op.kind == kDivide && i == 1
              ? MeanSquare(program, op.output) / Square(program.quant(op.inputs[1]).scale)
              : gain;
      from_added = combine(from_added, (has_pole ? SteepestSquareSlope(program, op) : worst_gain) *
                                           added[op.inputs[i]]);
    }
    given[op.output] += from_given;
    added[op.output] += from_added + NoiseInside(program, op);
  }
  double worst = 0;
  for (const ir::Port& port : program.outputs) {
    const double ratio = std::sqrt(
        added[port.tensor] / (given[port.tensor] + RoundingVariance(program.quant(port.tensor))));
    worst = std::isnan(ratio) ? ir::kInfinity : std::max(worst, ratio);
  }
  return worst;
}

}  // namespace nforge::core

#include "core/passes/quantize/composites.h"

#include <cmath>

namespace nforge::core {
namespace {

using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

// 1 / divisor in 8 bits would lose the larger divisors. So each factor follows it over a ratio of
// four, and is constant elsewhere. A divisor of 0 counts as one step.
TensorId BuildDivision(Composer& c, const Op& op) {
  const TensorId divisor = op.inputs[1];
  const ir::Quant in = c.quant(divisor);
  std::vector<Composer::Factor> factors;
  for (const double top : {256, 64, 16, 4}) {
    const ir::Interval band = {top / 4 * in.scale, top * in.scale};
    const double numerator = factors.empty() ? 1 : band.hi;
    const auto function = std::make_shared<const ir::Function>(
        [band, numerator](double x) { return numerator / band.Clamp(x); });
    // Both ends are whole steps.
    const ir::Quant quant = {static_cast<float>(numerator / band.hi / 63), -128};
    factors.push_back({c.Add({.kind = kFunction, .inputs = {divisor}, .function = function},
                             c.shape(divisor), quant),
                       {numerator / band.hi, numerator / band.lo}});
  }
  return c.MultiplyInBands(op.inputs[0], factors, c.quant(op.output));
}

bool HasZeroPoints(const ir::Program& program, const Op& op) {
  return op.kind == kBatchMatMul && (program.quant(op.inputs[0]).zero_point != 0 ||
                                     program.quant(op.inputs[1]).zero_point != 0);
}

bool RoundsAnOperand(const ir::Program& program, const Op& op) {
  return op.kind == kBatchMatMul && std::ranges::any_of(op.inputs, [&program](TensorId id) {
           const int32_t zero_point = program.quant(id).zero_point;
           return zero_point != 0 && std::abs(zero_point) <= kMostRoundedZeroPoint;
         });
}

// A tensor is taken to be normal, with four deviations on either side.
double TypicalSquare(const ir::Program& program, TensorId id) {
  return std::pow(program.quant(id).scale * 255.0 / 8, 2);
}

double VarianceOfStep(double step) { return step * step / 12; }

double MeanSquareGain(const Op& op) {
  double sum = 0;
  for (const double gain : op.filter->weights.Reals()) sum += gain * gain;
  return sum / static_cast<double>(op.filter->bias.size());
}

}  // namespace

void BuildComposites(ir::Program& program, const Target& target, RewriteLevel level) {
  program.ReplaceOps(
      [&](const ir::Program& before, const Op& op) {
        if (op.kind != kSoftmax)
          return IsComposite(op.kind) ||
                 (HasZeroPoints(before, op) &&
                  level >=
                      (RoundsAnOperand(before, op) ? RewriteLevel::kAll : RewriteLevel::kExact));
        const Shape& shape = before.shape(op.output);
        return NumElements(shape) > target.max_softmax_elements ||
               NumElements(shape) / shape[op.axes[0]] > target.max_softmax_positions;
      },
      [&](ir::Program& after, const Op& op) {
        Composer c(after, op.source);
        switch (op.kind) {
          case kDivide:
            return c.Finish(op, BuildDivision(c, op));
          case kSoftmax:
            return c.Finish(op,
                            BuildSoftmax(c, target, op.inputs[0], static_cast<int>(op.axes[0])));
          case kMaskedSoftmax:
            return c.Finish(op, BuildMaskedSoftmax(c, target, op));
          case kBatchMatMul:
            return c.Finish(op, BuildProduct(c, op.inputs[0], op.inputs[1], c.quant(op.output)));
          case kAttention:
            return c.Finish(op, BuildAttention(c, target, op));
          default:
            return c.Finish(op, BuildNorm(c, op));
        }
      });
}

bool RoundsInside(const ir::Program& program, const Op& op, RewriteLevel level) {
  return IsComposite(op.kind) || (RoundsAnOperand(program, op) && level == RewriteLevel::kAll);
}

double GainOfComposite(const ir::Program& program, const Op& op, size_t operand) {
  const auto square = [&program](TensorId id) { return TypicalSquare(program, id); };
  if (IsNorm(op.kind)) return MeanSquareGain(op) / square(op.inputs[0]);
  if (op.kind == kDivide) return square(op.output) / square(op.inputs[operand]);
  const auto depth = static_cast<double>(program.shape(op.inputs[0]).back());
  if (op.kind == kMaskedSoftmax) return 1 / (depth * depth);
  if (operand >= 2) return square(op.output) / square(op.inputs[2]);
  return square(op.output) * op.value * op.value * depth * square(op.inputs[1 - operand]);
}

double NoiseInside(const ir::Program& program, const Op& op) {
  const auto variance = [&program](TensorId id) { return VarianceOfStep(program.quant(id).scale); };
  if (IsNorm(op.kind)) {
    // The mean is rounded as the input is, and the factors are as coarse.
    return MeanSquareGain(op) * VarianceOfStep(LargestNormalized(program, op) / 255) +
           2 * GainOfComposite(program, op, 0) * variance(op.inputs[0]);
  }
  switch (op.kind) {
    case kDivide:
      return variance(op.output);
    case kMaskedSoftmax:
      return GainOfComposite(program, op, 0) * VarianceOfStep(ScoreQuant(program, op).scale);
    case kAttention:
      // Each probability is rounded to 256ths.
      return TypicalSquare(program, op.output) * VarianceOfStep(ScoreQuant(program, op).scale) +
             static_cast<double>(program.shape(op.inputs[2])[1]) * VarianceOfStep(1.0 / 256) *
                 TypicalSquare(program, op.inputs[2]);
    default:
      // A product's operand is rounded again only to about its own step.
      return 0;
  }
}

}  // namespace nforge::core

#include <cmath>

#include "core/ir/mask.h"
#include "core/passes/quantize/composites.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::Quant;
using ir::TensorId;
using enum ir::OpKind;

constexpr Quant kSoftmaxResult = {1.0F / 256, -128};

ir::Mask MaskOf(const ir::Program& program, const Op& op) {
  return ir::Mask::Of(*program.constant(op.inputs.back())).value_or(ir::Mask{});
}

// All scores of a row that are this far below its largest together weigh less than half a step.
double Negligible(int64_t length) { return std::log(512 * static_cast<double>(length)); }

Quant Symmetric(Quant quant) {
  return quant.zero_point == 0 ? quant
                               : Quant{static_cast<float>(quant.range().magnitude() / 127), 0};
}

// What one step of a row's largest score stands for, before the scores are scaled.
double CoarseStep(const ir::Program& program, const Op& op) {
  return 128 * static_cast<double>(program.shape(op.inputs[0]).back()) *
         Symmetric(program.quant(op.inputs[0])).scale *
         Symmetric(program.quant(op.inputs[1])).scale;
}

// Masked scores saturate at the bottom of their range.
TensorId RemoveScores(Composer& c, TensorId scores, const ir::Mask& mask, Quant quant) {
  if (!mask.removed) return c.Requantize(scores, quant);
  const ir::Constant lowering = mask.removed->Quantized({1, 0}).WithQuant(
      {256 * std::max(quant.scale, c.quant(scores).scale), 0});
  return c.Binary(kAdd, scores, c.program().AddConstant(lowering), quant);
}

TensorId SoftmaxWithMask(Composer& c, const Target& target, TensorId scores, const ir::Mask& mask,
                         Quant quant) {
  if (mask.bias) scores = c.Binary(kAdd, scores, c.Constant(*mask.bias), quant);
  return BuildSoftmax(c, target, RemoveScores(c, scores, mask, quant), Rank(c.shape(scores)) - 1);
}

// The same steps with other parameters, which takes one operator and loses nothing.
TensorId Reread(Composer& c, TensorId x, Quant quant) {
  const double factor = quant.scale / c.quant(x).scale;
  return factor == 1 ? x : c.Binary(kMul, x, c.Filled(Rank(c.shape(x)), factor), quant);
}

}  // namespace

Quant ScoreQuant(const ir::Program& program, const Op& op) {
  const ir::Mask mask = MaskOf(program, op);
  if (op.kind == kAttention) {
    const double error = 0.51 * CoarseStep(program, op) * op.value;
    return Quant::Covering(
        {-error - mask.span() - Negligible(program.shape(op.inputs[1])[1]), error});
  }
  const ir::Interval in = program.quant(op.inputs[0]).range();
  return Quant::Covering(
      {in.lo - mask.span() - Negligible(program.shape(op.inputs[0]).back()), in.hi});
}

TensorId BuildSoftmax(Composer& c, const Target& target, TensorId x, int axis) {
  const Shape in = c.shape(x);
  const int64_t rows = NumElements(in) / in[axis];
  const int64_t most =
      std::clamp<int64_t>(target.max_softmax_elements / in[axis], 1, target.max_softmax_positions);
  if (rows <= most)
    return c.Add({.kind = kSoftmax, .inputs = {x}, .axes = {axis}}, in, kSoftmaxResult);
  Permutation order = IdentityPermutation(Rank(in));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  x = c.Reshape(c.Transpose(x, order), {rows, in[axis]});
  std::vector<TensorId> parts;
  for (int64_t start = 0, each = CeilDiv(rows, CeilDiv(rows, most)); start < rows; start += each) {
    const TensorId part = c.Select(
        x, [&](ir::Builder& b) { return b.Slice(x, 0, start, std::min(each, rows - start)); });
    parts.push_back(BuildSoftmax(c, target, part, 1));
  }
  return c.Transpose(c.Reshape(c.Concat(parts, 0), Permute(in, order)), Inverse(order));
}

TensorId BuildMaskedSoftmax(Composer& c, const Target& target, const Op& op) {
  return SoftmaxWithMask(c, target, op.inputs[0], MaskOf(c.program(), op),
                         ScoreQuant(c.program(), op));
}

TensorId BuildProduct(Composer& c, TensorId a, TensorId b, Quant quant) {
  std::array operands = {a, b};
  for (const int side : {0, 1}) {
    TensorId &x = operands[side], &other = operands[1 - side];
    const Quant in = c.quant(x), around_zero = {in.scale, 0};
    if (std::abs(in.zero_point) <= kMostRoundedZeroPoint) {
      x = c.Requantize(x, Symmetric(in));
      continue;
    }
    // Rounding would lose about a bit. Instead, what fits around zero and the rest are each
    // multiplied by the other operand, in one sum.
    const TensorId inner = c.Requantize(x, around_zero);
    const TensorId outer = c.program().constant(x) == nullptr
                               ? c.Binary(kSub, x, inner, around_zero)
                               : c.Select(inner, [&](ir::Builder& builder) {
                                   const TensorId rest = builder.Binary(kSub, x, inner);
                                   return builder.program().AddConstant(
                                       builder.constant(rest)->Quantized(around_zero));
                                 });
    x = c.Concat(std::array{inner, outer}, 2 - side);
    other = c.Concat(std::array{other, other}, 1 + side);
  }
  return c.MatMul(operands[0], operands[1], quant);
}

// Scores could be anywhere in a range that is far too wide for 8 bits. But only those near the
// largest of their row matter. A coarse product finds that one, and a second subtracts it within
// its accumulator, by further columns of the queries and the keys.
TensorId BuildAttention(Composer& c, const Target& target, const Op& op) {
  const ir::Mask mask = MaskOf(c.program(), op);
  const Quant fine = ScoreQuant(c.program(), op),
              coarse = {static_cast<float>(CoarseStep(c.program(), op)), 0};
  const TensorId queries = c.Requantize(op.inputs[0], Symmetric(c.quant(op.inputs[0])));
  const TensorId keys =
      c.Transpose(c.Requantize(op.inputs[1], Symmetric(c.quant(op.inputs[1]))), {0, 2, 1});
  const int64_t depth = c.shape(queries)[2];

  const TensorId rough = RemoveScores(c, c.MatMul(queries, keys, coarse), mask, coarse);
  const TensorId largest = Reread(c, c.Reduce(kReduceMax, rough, {2}), c.quant(queries));
  const TensorId columns =
      c.Select(largest, [&](ir::Builder& b) { return b.Tile(largest, 2, depth); });
  const TensorId wide_keys = c.Select(keys, [&](ir::Builder& b) {
    return b.Pad(kPad, keys, {0, 0, 0}, {0, depth, 0}, c.quant(keys).Real(-128));
  });
  const TensorId unscaled = c.MatMul(c.Concat(std::array{queries, columns}, 2), wide_keys,
                                     {static_cast<float>(fine.scale / op.value), fine.zero_point});
  const TensorId weights = SoftmaxWithMask(c, target, Reread(c, unscaled, fine), mask, fine);
  return BuildProduct(c, weights, op.inputs[2], c.quant(op.output));
}

}  // namespace nforge::core

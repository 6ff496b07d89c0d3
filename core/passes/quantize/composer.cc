#include "core/passes/quantize/composer.h"

#include <utility>

namespace nforge::core {

using ir::Quant;
using ir::TensorId;

TensorId Composer::Select(TensorId x, absl::FunctionRef<TensorId(ir::Builder&)> build) {
  const size_t first_new = program_.tensors.size();
  const TensorId result = build(builder_);
  for (size_t id = first_new; id < program_.tensors.size(); ++id)
    program_.tensors[id].quant = quant(x);
  return result;
}

TensorId Composer::Reshape(TensorId x, const Shape& shape) {
  return Select(x, [&](ir::Builder& b) { return b.Reshape(x, shape); });
}

TensorId Composer::Transpose(TensorId x, const Permutation& order) {
  return Select(x, [&](ir::Builder& b) { return b.Transpose(x, order); });
}

TensorId Composer::Concat(std::span<const TensorId> parts, int axis) {
  return Select(parts[0], [&](ir::Builder& b) { return b.Concat(parts, axis); });
}

TensorId Composer::Reduce(ir::OpKind kind, TensorId x, const Dims& axes) {
  return Select(x, [&](ir::Builder& b) { return b.Reduce(kind, x, axes); });
}

TensorId Composer::Constant(const ir::Constant& values) {
  // Zero is exact at any scale, and a tiny one takes no precision from an addition's other operand.
  const ir::Interval range = values.RealRange();
  return program_.AddConstant(
      values.Quantized(range.magnitude() == 0 ? Quant{0x1p-40F, 0} : Quant::Covering(range)));
}

TensorId Composer::Filled(int rank, double value) {
  return Constant(ir::Constant::Scalar(value).Reshaped(Shape(rank, 1)));
}

TensorId Composer::Add(ir::Op op, Shape shape, Quant quant) {
  return builder_.Add(std::move(op), std::move(shape), quant);
}

TensorId Composer::Unary(ir::OpKind kind, TensorId x, Quant quant) {
  return Add({.kind = kind, .inputs = {x}}, shape(x), quant);
}

TensorId Composer::Requantize(TensorId x, Quant quant) {
  if (program_.quant(x) == quant) return x;
  if (const ir::Constant* constant = program_.constant(x))
    return program_.AddConstant(constant->Quantized(quant));
  return Unary(ir::OpKind::kRequantize, x, quant);
}

TensorId Composer::Binary(ir::OpKind kind, TensorId a, TensorId b, Quant quant) {
  return Add({.kind = kind, .inputs = {a, b}}, Broadcast(shape(a), shape(b)).value_or(Shape{}),
             quant);
}

TensorId Composer::MatMul(TensorId a, TensorId b, Quant quant) {
  return Add({.kind = ir::OpKind::kBatchMatMul, .inputs = {a, b}},
             {shape(a)[0], shape(a)[1], shape(b)[2]}, quant);
}

TensorId Composer::MultiplyInBands(TensorId x, std::span<const Factor> factors, Quant needed) {
  for (size_t i = 0; i + 1 < factors.size(); ++i) {
    double least_to_come = 1;
    for (const Factor& later : factors.subspan(i + 1)) least_to_come *= later.range.lo;
    // The finer of the two. What the second cuts off would saturate in the end anyway.
    const Quant whole = {static_cast<float>(quant(x).scale * factors[i].range.hi),
                         quant(x).zero_point},
                part = {static_cast<float>(needed.scale / least_to_come), needed.zero_point};
    x = Binary(ir::OpKind::kMul, x, factors[i].tensor, whole.scale < part.scale ? whole : part);
  }
  return Binary(ir::OpKind::kMul, x, factors.back().tensor, needed);
}

void Composer::Finish(const ir::Op& op, TensorId result) {
  if (program_.ops.empty() || program_.ops.back().output != result)
    Add({.kind = ir::OpKind::kReshape, .inputs = {result}}, shape(result), quant(result));
  program_.ops.back().output = op.output;
}

}  // namespace nforge::core

#ifndef NFORGE_CORE_IR_BUILDER_H_
#define NFORGE_CORE_IR_BUILDER_H_

#include <span>

#include "core/ir/program.h"

namespace nforge::core::ir {

// LiteRT's kernels for most operators stop at this rank.
inline constexpr int kMaxKernelRank = 5;

// Adds operators to a program in terms of real values; quantization is chosen later. It leaves out
// what does nothing, folds what is constant, and merges axes where a rank is too high for a kernel.
class Builder {
 public:
  explicit Builder(Program& program) : program_(program) {}

  // The node that the next operators stand for.
  void set_source(NodeId source) { source_ = source; }

  Program& program() { return program_; }
  // A copy, since adding tensors moves them.
  Shape shape(TensorId x) const { return program_.shape(x); }
  const Constant* constant(TensorId x) const { return program_.constant(x); }

  TensorId Scalar(double value) { return program_.AddConstant(Constant::Scalar(value)); }

  // Adds the operator as it is.
  TensorId Add(Op op, Shape shape, std::optional<Quant> quant = std::nullopt);

  TensorId Reshape(TensorId x, const Shape& shape);
  TensorId Transpose(TensorId x, const Permutation& permutation);
  TensorId Slice(TensorId x, int axis, int64_t start, int64_t count, int64_t step = 1);
  TensorId Concat(std::span<const TensorId> parts, int axis);
  // `times` copies of x, one after the other.
  TensorId Tile(TensorId x, int axis, int64_t times);
  // Broadcasts x.
  TensorId Expand(TensorId x, const Shape& shape);
  // `kind` is kPad or kMirrorPad. The amounts are not negative.
  TensorId Pad(OpKind kind, TensorId x, const Dims& before, const Dims& after, double value = 0);

  // `op` has the kind and the attributes.
  TensorId Unary(Op op, TensorId x);
  TensorId Unary(OpKind kind, TensorId x) { return Unary(Op{.kind = kind}, x); }
  TensorId Apply(Function function, TensorId x) {
    return Unary({.kind = OpKind::kFunction,
                  .function = std::make_shared<const Function>(std::move(function))},
                 x);
  }
  TensorId Clamp(TensorId x, Interval bounds) {
    return Unary({.kind = OpKind::kClamp, .bounds = bounds}, x);
  }
  TensorId Requantize(TensorId x, Quant quant);
  TensorId Binary(OpKind kind, TensorId a, TensorId b);
  TensorId Scale(TensorId x, double factor) { return Binary(OpKind::kMul, x, Scalar(factor)); }
  TensorId Softmax(TensorId x, int axis);
  // The result keeps the axes, with size 1.
  TensorId Reduce(OpKind kind, TensorId x, const Dims& axes);

 private:
  // x as [before, axis, after].
  TensorId AroundAxis(TensorId x, int axis);
  TensorId StridedSlice(TensorId x, int axis, int64_t start, int64_t count, int64_t step);
  TensorId FoldPointwise(const Op& op, const Shape& shape);
  // A large constant without its repetitions.
  TensorId LeftToBroadcast(TensorId x);
  TensorId FoldConcat(std::span<const TensorId> parts, int axis, const Shape& shape);
  bool IsConstantEqualTo(TensorId x, double value) const;

  Program& program_;
  NodeId source_ = kNoNode;
};

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_BUILDER_H_

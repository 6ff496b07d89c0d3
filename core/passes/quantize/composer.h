#ifndef NFORGE_CORE_PASSES_QUANTIZE_COMPOSER_H_
#define NFORGE_CORE_PASSES_QUANTIZE_COMPOSER_H_

#include <span>

#include "core/ir/builder.h"

namespace nforge::core {

// Adds operators to a quantized program. Every tensor that it makes has parameters.
class Composer {
 public:
  Composer(ir::Program& program, NodeId source) : program_(program), builder_(program) {
    builder_.set_source(source);
  }

  ir::Builder& builder() { return builder_; }
  ir::Program& program() { return program_; }
  Shape shape(ir::TensorId x) const { return program_.shape(x); }
  ir::Quant quant(ir::TensorId x) const { return program_.quant(x); }

  // `build` only selects values of x, so all that it adds has x's parameters.
  ir::TensorId Select(ir::TensorId x, absl::FunctionRef<ir::TensorId(ir::Builder&)> build);
  ir::TensorId Reshape(ir::TensorId x, const Shape& shape);
  ir::TensorId Transpose(ir::TensorId x, const Permutation& order);
  ir::TensorId Concat(std::span<const ir::TensorId> parts, int axis);
  ir::TensorId Reduce(ir::OpKind kind, ir::TensorId x, const Dims& axes);

  // Rounded over its own range.
  ir::TensorId Constant(const ir::Constant& values);
  ir::TensorId Filled(int rank, double value);

  ir::TensorId Add(ir::Op op, Shape shape, ir::Quant quant);
  ir::TensorId Unary(ir::OpKind kind, ir::TensorId x, ir::Quant quant);
  ir::TensorId Requantize(ir::TensorId x, ir::Quant quant);
  // The ranks are equal, and one operand has the result's shape.
  ir::TensorId Binary(ir::OpKind kind, ir::TensorId a, ir::TensorId b, ir::Quant quant);
  // Both have rank 3 and zero point 0.
  ir::TensorId MatMul(ir::TensorId a, ir::TensorId b, ir::Quant quant);

  // Multiplies x by factors that together span more than 8 bits can. `needed` has all results that
  // matter. Factors that saturate at their largest cost nothing, so x is rounded about once.
  struct Factor {
    ir::TensorId tensor;
    ir::Interval range;
  };
  ir::TensorId MultiplyInBands(ir::TensorId x, std::span<const Factor> factors, ir::Quant needed);

  // Has `op`'s output written in place of `result`, which the last operator gave.
  void Finish(const ir::Op& op, ir::TensorId result);

 private:
  ir::Program& program_;
  ir::Builder builder_;
};

// From 0 to `top`, in 255 steps.
inline ir::Quant UpTo(double top) { return {static_cast<float>(top / 255), -128}; }

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_COMPOSER_H_

#include "core/quantizer/write_call.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/refusal.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"
#include "core/ir/norm.h"

namespace nforge::core::quantizer {
namespace {

Window WindowOf(const ir::Window& given, const Shape& image) {
  const auto dims = [](const ir::Pair& pair) { return Dims(pair.begin(), pair.end()); };
  Window window = Window::Of(dims(given.size), dims(given.stride), dims(given.dilation));
  if (given.same) window.PadAsSame(image);
  return window;
}

Ref WriteOnImage(GraphWriter& g, const Op& op, std::span<const Ref> operands, const Shape& out) {
  const Ref x = operands[0];
  const Shape in = g.shape(x);
  if (op.kind == kResizeNearest) return ResizeNearest(g, x, {out[2], out[3]});
  if (op.kind == kResizeBilinear) return ResizeBilinear(g, x, {out[2], out[3]}, op.align_corners);
  Window window = WindowOf(op.window, in);
  if (!op.filter)
    return Pool(g, op.kind == kMaxPool ? Pooling::kMax : Pooling::kAverageWithoutPadding, x,
                window);
  if (op.kind != kTransposeConv)
    return Convolve(g, x, operands[1], operands[2], window,
                    op.kind == kDepthwiseConv ? in[kChannelAxis] : 1);
  for (const int i : {0, 1})
    window.after[i] = (in[2 + i] - 1) * window.stride[i] + window.extent(i) - out[2 + i];
  return ConvolveTransposed(g, x, operands[1], operands[2], window, 1);
}

Ref WriteFunction(GraphWriter& g, const FloatModel& model, const Op& op, Ref x) {
  if (IsSquareRoot(op)) return Unary(g, "sqrt", x);
  if (IsErrorFunction(op)) return Unary(g, "erf", x);
  return g.Copy(
      model.graph[op.source], [x](NodeId) { return x; },
      std::array{TensorType{DataType::kFloat32, g.shape(x)}})[0];
}

// The slopes may vary along any axes.
Ref WritePrelu(GraphWriter& g, Ref x, const ir::Constant& slopes) {
  const Shape& shape = slopes.shape();
  if (std::ranges::max(shape) == NumElements(shape)) return Prelu(g, x, slopes);
  const Ref below = Binary(g, "mul.Tensor", Clamp(g, x, {-ir::kInfinity, 0}), g.Constant(slopes));
  return Binary(g, "add.Tensor", Clamp(g, x, ir::kRelu), below);
}

Ref WritePad(GraphWriter& g, const Op& op, Ref x, const Shape& out) {
  Dims after = out;
  for (int axis = 0; axis < Rank(out); ++axis) after[axis] -= g.shape(x)[axis] + op.offsets[axis];
  return Pad(g, x, op.offsets, after, op.kind == kPad ? "constant" : "reflect",
             std::isnan(op.value) ? -ir::kInfinity : op.value);
}

}  // namespace

Ref WriteCall(GraphWriter& g, const FloatModel& model, const Op& op,
              std::span<const Ref> operands) {
  const Shape& out = model.shape(op.output);
  Ref x = operands[0];
  if (NeedsChannelsLast(op.kind)) return WriteOnImage(g, op, operands, out);
  constexpr std::pair<ir::OpKind, std::string_view> kNames[] = {{kAdd, "add.Tensor"},
                                                                {kSub, "sub.Tensor"},
                                                                {kMul, "mul.Tensor"},
                                                                {kDivide, "div.Tensor"},
                                                                {kMaximum, "maximum.default"},
                                                                {kMinimum, "minimum.default"},
                                                                {kMean, "mean.dim"},
                                                                {kSum, "sum.dim_IntList"},
                                                                {kReduceMax, "amax.default"},
                                                                {kReduceMin, "amin.default"},
                                                                {kAbs, "abs"},
                                                                {kSigmoid, "sigmoid"},
                                                                {kTanh, "tanh"},
                                                                {kHardSwish, "hardswish"}};
  for (const auto& [kind, name] : kNames) {
    if (kind != op.kind) continue;
    if (IsBinary(kind)) return Binary(g, name, x, operands[1]);
    return IsReduction(kind) ? Reduce(g, name, x, op.axes, /*keeps_axes=*/true) : Unary(g, name, x);
  }
  switch (op.kind) {
    case kFullyConnected:
      return Linear(g, x, operands[1], operands[2]);
    case kBatchMatMul:
      return MatMul(g, x, operands[1]);
    case kExp:
    case kLog:
    case kRsqrt:
      return Unary(g, Name(op.kind), x);
    case kFunction:
      return WriteFunction(g, model, op, x);
    case kLeakyRelu:
      return LeakyRelu(g, x, op.value);
    case kPrelu:
      Require(model.program.constant(op.inputs[1]) != nullptr, "its slopes are no constant");
      return WritePrelu(g, x, model.program.constant(op.inputs[1])->Compact());
    case kClamp:
      return Clamp(g, x, op.bounds);
    case kSoftmax:
      return Softmax(g, x, static_cast<int>(op.axes[0]));
    case kReshape:
      return Reshape(g, x, out);
    case kTranspose:
      return Transpose(g, x, op.axes);
    case kSlice:
      for (int axis = 0; axis < Rank(out); ++axis)
        x = Slice(g, x, axis, op.offsets[axis], out[axis]);
      return x;
    case kConcat:
      return Concat(g, {operands.begin(), operands.end()}, static_cast<int>(op.axes[0]));
    case kPad:
    case kMirrorPad:
      return WritePad(g, op, x, out);
    default:
      Refuse("the quantizer cannot write a ", Name(op.kind));
  }
}

}  // namespace nforge::core::quantizer

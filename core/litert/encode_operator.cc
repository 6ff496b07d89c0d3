#include "core/litert/encode_operator.h"

#include <cmath>
#include <vector>

#include "core/base/refusal.h"

namespace nforge::core::litert {
namespace {

using enum ir::OpKind;

Builtin ClampBuiltin(ir::Interval bounds) {
  if (bounds == ir::kRelu) return Builtin::RELU;
  if (bounds == ir::kRelu6) return Builtin::RELU6;
  return bounds == ir::kRelu0To1 ? Builtin::RELU_0_TO_1 : Builtin::RELU_N1_TO_1;
}

Activation FusedActivation(ir::Interval bounds) {
  if (bounds == ir::kRelu) return Activation::RELU;
  if (bounds == ir::kRelu6) return Activation::RELU6;
  return bounds == ir::kReluMinus1To1 ? Activation::RELU_N1_TO_1 : Activation::NONE;
}

ir::Constant Integers(const Dims& values, Shape shape = {}) {
  if (shape.empty()) shape = {Rank(values)};
  const absl::InlinedVector<int32_t, 12> narrow(values.begin(), values.end());
  return ir::Constant::FromValues<int32_t>(DataType::kInt32, std::move(shape), narrow);
}

}  // namespace

Builtin BuiltinOf(const ir::Program& model, const ir::Op& op) {
  switch (op.kind) {
    case kConv:
      return Builtin::CONV_2D;
    case kDepthwiseConv:
      return Builtin::DEPTHWISE_CONV_2D;
    case kTransposeConv:
      return Builtin::TRANSPOSE_CONV;
    case kFullyConnected:
      return Builtin::FULLY_CONNECTED;
    case kBatchMatMul:
      return Builtin::BATCH_MATMUL;
    case kAdd:
      return Builtin::ADD;
    case kSub:
      return Builtin::SUB;
    case kMul:
      return Builtin::MUL;
    case kMaximum:
      return Builtin::MAXIMUM;
    case kMinimum:
      return Builtin::MINIMUM;
    case kPrelu:
      return Builtin::PRELU;
    case kAbs:
      return Builtin::ABS;
    case kExp:
      return Builtin::EXP;
    case kLog:
      return Builtin::LOG;
    case kRsqrt:
      return Builtin::RSQRT;
    case kSigmoid:
      return Builtin::LOGISTIC;
    case kTanh:
      return Builtin::TANH;
    case kHardSwish:
      return Builtin::HARD_SWISH;
    case kLeakyRelu:
    case kRequantize:
      return Builtin::LEAKY_RELU;
    case kClamp:
      return ClampBuiltin(op.bounds);
    case kSoftmax:
      return Builtin::SOFTMAX;
    case kAveragePool:
      return Builtin::AVERAGE_POOL_2D;
    case kMaxPool:
      return Builtin::MAX_POOL_2D;
    case kResizeBilinear:
      return Builtin::RESIZE_BILINEAR;
    case kResizeNearest:
      return Builtin::RESIZE_NEAREST_NEIGHBOR;
    case kMean:
      return Builtin::MEAN;
    case kSum:
      return Builtin::SUM;
    case kReduceMax:
      return Builtin::REDUCE_MAX;
    case kReduceMin:
      return Builtin::REDUCE_MIN;
    case kReshape:
      return Builtin::RESHAPE;
    case kTranspose:
      return Builtin::TRANSPOSE;
    case kSlice:
      return Builtin::SLICE;
    case kConcat:
      return Builtin::CONCATENATION;
    case kPad:
      return PadsWithZeroPoint(model, op) ? Builtin::PAD : Builtin::PADV2;
    // Passes have replaced these.
    case kFunction:
    case kDivide:
    case kStandardize:
    case kRmsNormalize:
    case kMaskedSoftmax:
    case kAttention:
    case kOpaque:
      Refuse("the ", Name(op.kind), " has not been built");
    case kMirrorPad:
      break;
  }
  return Builtin::MIRROR_PAD;
}

void AddAttributeOperands(ir::Program& model, ir::Op& op) {
  const Shape in = model.shape(op.inputs[0]), out = model.shape(op.output);
  const auto append = [&](ir::Constant constant) {
    op.inputs.push_back(model.AddConstant(std::move(constant)));
  };
  if (op.kind == kTransposeConv) {
    op.inputs = {model.AddConstant(Integers(out)), op.inputs[1], op.inputs[0], op.inputs[2]};
  } else if (op.kind == kReshape) {
    append(Integers(out));
  } else if (op.kind == kTranspose || IsReduction(op.kind)) {
    append(Integers(op.axes));
  } else if (op.kind == kSlice) {
    append(Integers(op.offsets));
    append(Integers(out));
  } else if (op.kind == kResizeBilinear || op.kind == kResizeNearest) {
    append(Integers({out[1], out[2]}));
  } else if (op.kind == kPad || op.kind == kMirrorPad) {
    Dims amounts;
    for (int axis = 0; axis < Rank(in); ++axis)
      amounts.insert(amounts.end(), {op.offsets[axis], out[axis] - in[axis] - op.offsets[axis]});
    append(Integers(amounts, {Rank(in), 2}));
    if (BuiltinOf(model, op) != Builtin::PADV2) return;
    append(ir::Constant::FromValues<int8_t>(DataType::kInt8, {1}, std::array{PadValue(model, op)})
               .WithQuant(model.quant(op.output)));
  }
}

std::pair<Options, flatbuffers::Offset<void>> EncodeOptions(flatbuffers::FlatBufferBuilder& builder,
                                                            const ir::Program& model,
                                                            const ir::Op& op) {
  const auto as_ints = [](ir::Pair pair) {
    return std::pair(static_cast<int>(pair[0]), static_cast<int>(pair[1]));
  };
  const auto [height, width] = as_ints(op.window.size);
  const auto [stride_h, stride_w] = as_ints(op.window.stride);
  const auto [dilation_h, dilation_w] = as_ints(op.window.dilation);
  const Padding padding = op.window.same ? Padding::SAME : Padding::VALID;
  const Activation activation = FusedActivation(op.bounds);
  const Shape& out = model.shape(op.output);
  switch (op.kind) {
    case kConv:
      return {Options::Conv, CreateConvOptions(builder, padding, stride_w, stride_h, activation,
                                               dilation_w, dilation_h)
                                 .Union()};
    case kDepthwiseConv: {
      const auto multiplier = static_cast<int>(out[3] / model.shape(op.inputs[0])[3]);
      return {Options::DepthwiseConv,
              CreateDepthwiseConvOptions(builder, padding, stride_w, stride_h, multiplier,
                                         activation, dilation_w, dilation_h)
                  .Union()};
    }
    case kTransposeConv:
      return {Options::TransposeConv,
              CreateTransposeConvOptions(builder, padding, stride_w, stride_h).Union()};
    case kAveragePool:
    case kMaxPool:
      return {Options::Pool,
              CreatePoolOptions(builder, padding, stride_w, stride_h, width, height).Union()};
    case kFullyConnected:
      return {Options::FullyConnected, CreateFullyConnectedOptions(builder, activation).Union()};
    case kAdd:
      return {Options::Add, CreateActivationOptions(builder, activation).Union()};
    case kSub:
      return {Options::Sub, CreateActivationOptions(builder, activation).Union()};
    case kMul:
      return {Options::Mul, CreateActivationOptions(builder, activation).Union()};
    case kSoftmax:
      return {Options::Softmax, CreateSoftmaxOptions(builder, 1).Union()};
    case kConcat:
      return {Options::Concatenation,
              CreateConcatenationOptions(builder, static_cast<int>(op.axes[0])).Union()};
    case kLeakyRelu:
      return {Options::LeakyRelu,
              CreateLeakyReluOptions(builder, static_cast<float>(op.value)).Union()};
    case kResizeBilinear:
      return {Options::ResizeBilinear,
              CreateResizeBilinearOptions(builder, op.align_corners, !op.align_corners).Union()};
    case kResizeNearest:
      return {Options::ResizeNearest, CreateResizeNearestOptions(builder).Union()};
    case kMirrorPad:
      return {Options::MirrorPad, CreateMirrorPadOptions(builder).Union()};
    case kBatchMatMul:
      return {Options::BatchMatMul, CreateBatchMatMulOptions(builder).Union()};
    case kReshape: {
      const std::vector<int32_t> sizes(out.begin(), out.end());
      return {Options::Reshape, CreateReshapeOptionsDirect(builder, &sizes).Union()};
    }
    default:
      if (IsReduction(op.kind))
        return {Options::Reducer, CreateReducerOptions(builder, true).Union()};
      return {Options::NONE, 0};
  }
}

}  // namespace nforge::core::litert

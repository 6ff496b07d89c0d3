#ifndef NFORGE_CORE_IR_OP_KIND_H_
#define NFORGE_CORE_IR_OP_KIND_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace nforge::core::ir {

// The small set of operators that every dialect is lowered to. Until layouts are assigned, axes are
// in PyTorch's order (NCHW), all operands of an elementwise operator have one rank, and no tensor
// has rank 0.
enum class OpKind : uint8_t {
  // With a filter.
  kConv,
  kDepthwiseConv,
  kTransposeConv,
  kFullyConnected,
  kBatchMatMul,
  // Two operands.
  kAdd,
  kSub,
  kMul,
  kMaximum,
  kMinimum,
  kPrelu,
  // One operand.
  kAbs,
  kExp,
  kLog,
  kRsqrt,
  kSigmoid,
  kTanh,
  kHardSwish,
  kLeakyRelu,
  kClamp,
  // Any other function. It is built from convolutions once layouts are applied.
  kFunction,
  // The same real values with other parameters.
  kRequantize,
  kSoftmax,
  // Over windows.
  kAveragePool,
  kMaxPool,
  kResizeBilinear,
  kResizeNearest,
  // Over axes, which stay with size 1.
  kMean,
  kSum,
  kReduceMax,
  kReduceMin,
  // Data movement.
  kReshape,
  kTranspose,
  kSlice,
  kConcat,
  kPad,
  kMirrorPad,
  // Composites, which only a sketch has.
  // By a tensor that is not negative.
  kDivide,
  // Of [batch, positions, groups, channels of a group], over axes 1 and 3. `value` is epsilon, and
  // the filter has each channel's gain and bias.
  kStandardize,
  kRmsNormalize,
  // Over the last axis, of the sum of a tensor and a constant mask.
  kMaskedSoftmax,
  // Of queries, keys and values of rank 3, and a constant mask. `value` scales the scores.
  kAttention,

  // A call that stays as the graph has it. Only the quantizer's float model has these.
  kOpaque,
};

enum Trait : uint16_t {
  kHasFilter = 1 << 0,
  kPointwise = 1 << 1,
  kReduces = 1 << 2,
  // It works on NHWC images only.
  kOnImages = 1 << 3,
  // Each output value is one of the input values or a constant, so it commutes with rounding.
  kSelects = 1 << 4,
  // The NPU wants one scale and zero point on its inputs and its output.
  kSharesQuant = 1 << 5,
  // A ReLU after it can be fused into it.
  kTakesActivation = 1 << 6,
  // LiteRT may write its result over an operand.
  kInPlace = 1 << 7,
  // The converter may fuse a pad of rows and columns into it.
  kAbsorbsPad = 1 << 8,
  // It is built from other operators as soon as its operands and its result have parameters.
  kIsComposite = 1 << 9,
};

inline constexpr int kAnyNumber = -1;

struct Traits {
  // In the text form. Empty for a number that is no OpKind.
  std::string_view name;
  // Without a filter's weights and bias.
  int operands = 0;
  int flags = 0;
};

// It has no default, so a kind without a row does not compile.
constexpr Traits TraitsOf(OpKind kind) {
  using enum OpKind;
  // clang-format off
  switch (kind) {
    case kConv: return {"conv", 1, kHasFilter | kOnImages | kTakesActivation | kAbsorbsPad};
    case kDepthwiseConv: return {"depthwise_conv", 1, kHasFilter | kOnImages | kTakesActivation | kAbsorbsPad};
    case kTransposeConv: return {"transpose_conv", 1, kHasFilter | kOnImages};
    case kFullyConnected: return {"fully_connected", 1, kHasFilter | kTakesActivation};
    case kBatchMatMul: return {"batch_matmul", 2};
    case kAdd: return {"add", 2, kPointwise | kTakesActivation | kInPlace};
    case kSub: return {"sub", 2, kPointwise | kTakesActivation | kInPlace};
    case kMul: return {"mul", 2, kPointwise | kTakesActivation | kInPlace};
    case kMaximum: return {"maximum", 2, kPointwise | kSelects | kSharesQuant};
    case kMinimum: return {"minimum", 2, kPointwise | kSelects | kSharesQuant};
    case kPrelu: return {"prelu", 2, kPointwise};
    case kAbs: return {"abs", 1, kPointwise};
    case kExp: return {"exp", 1, kPointwise};
    case kLog: return {"log", 1, kPointwise};
    case kRsqrt: return {"rsqrt", 1, kPointwise};
    case kSigmoid: return {"sigmoid", 1, kPointwise};
    case kTanh: return {"tanh", 1, kPointwise};
    case kHardSwish: return {"hard_swish", 1, kPointwise};
    case kLeakyRelu: return {"leaky_relu", 1, kPointwise};
    case kClamp: return {"clamp", 1, kPointwise | kSelects};
    case kFunction: return {"function", 1, kPointwise};
    case kRequantize: return {"requantize", 1, kPointwise};
    case kSoftmax: return {"softmax", 1, kInPlace};
    case kAveragePool: return {"average_pool", 1, kOnImages | kSharesQuant | kAbsorbsPad};
    case kMaxPool: return {"max_pool", 1, kOnImages | kSelects | kSharesQuant | kAbsorbsPad};
    case kResizeBilinear: return {"resize_bilinear", 1, kOnImages | kSharesQuant};
    case kResizeNearest: return {"resize_nearest", 1, kOnImages | kSelects | kSharesQuant};
    case kMean: return {"mean", 1, kReduces | kSharesQuant};
    case kSum: return {"sum", 1, kReduces | kSharesQuant};
    case kReduceMax: return {"reduce_max", 1, kReduces | kSelects | kSharesQuant};
    case kReduceMin: return {"reduce_min", 1, kReduces | kSelects | kSharesQuant};
    case kReshape: return {"reshape", 1, kSelects | kSharesQuant};
    case kTranspose: return {"transpose", 1, kSelects | kSharesQuant};
    case kSlice: return {"slice", 1, kSelects | kSharesQuant};
    case kConcat: return {"concat", kAnyNumber, kSelects | kSharesQuant};
    case kPad: return {"pad", 1, kSelects | kSharesQuant};
    case kMirrorPad: return {"mirror_pad", 1, kSelects | kSharesQuant};
    case kDivide: return {"divide", 2, kPointwise | kIsComposite};
    case kStandardize: return {"standardize", 1, kHasFilter | kIsComposite};
    case kRmsNormalize: return {"rms_normalize", 1, kHasFilter | kIsComposite};
    case kMaskedSoftmax: return {"masked_softmax", 2, kIsComposite};
    case kAttention: return {"attention", 4, kIsComposite};
    case kOpaque: return {"opaque", kAnyNumber};
  }
  // clang-format on
  return {};
}

constexpr bool Has(OpKind kind, Trait trait) { return (TraitsOf(kind).flags & trait) != 0; }
constexpr std::string_view Name(OpKind kind) { return TraitsOf(kind).name; }
constexpr bool HasFilter(OpKind kind) { return Has(kind, kHasFilter); }
constexpr bool IsPointwise(OpKind kind) { return Has(kind, kPointwise); }
constexpr bool IsBinary(OpKind kind) { return IsPointwise(kind) && TraitsOf(kind).operands == 2; }
constexpr bool IsReduction(OpKind kind) { return Has(kind, kReduces); }
constexpr bool NeedsChannelsLast(OpKind kind) { return Has(kind, kOnImages); }
constexpr bool SelectsValues(OpKind kind) { return Has(kind, kSelects); }
constexpr bool SharesQuantization(OpKind kind) { return Has(kind, kSharesQuant); }
constexpr bool IsComposite(OpKind kind) { return Has(kind, kIsComposite); }
constexpr bool IsNorm(OpKind kind) { return IsComposite(kind) && HasFilter(kind); }

class OpKinds {
 public:
  constexpr OpKinds() = default;
  constexpr OpKinds(std::initializer_list<OpKind> kinds) {
    for (const OpKind kind : kinds) bits_ |= Bit(kind);
  }
  constexpr bool contains(OpKind kind) const { return (bits_ & Bit(kind)) != 0; }

  constexpr OpKinds Without(OpKinds others) const {
    others.bits_ = bits_ & ~others.bits_;
    return others;
  }

 private:
  static constexpr uint64_t Bit(OpKind kind) { return uint64_t{1} << static_cast<int>(kind); }

  uint64_t bits_ = 0;
};

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_OP_KIND_H_

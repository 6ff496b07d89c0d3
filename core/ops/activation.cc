#include <cmath>

#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::Interval;
using ir::OpKind;
using ir::TensorId;

constexpr Rule kComposite = {
    .code = "composite_activation",
    .sentence = "The NPU has no single operator for this activation.",
    .advice = "Use hardswish, sigmoid or ReLU.",
    .rewrite = "It is built from additions, multiplications, clamps and sigmoid."};

template <OpKind kKind>
void LowerUnary(Lowering& call) {
  call.Result(call.builder().Unary(kKind, call.In()));
}

// Whether the converter would find that a clamp cannot change values of this quantization.
bool AlreadyWithin(ir::Quant quant, Interval bounds) {
  if (!ir::IsReluLike(bounds)) return bounds.Contains(quant.range());
  return quant.Stored(bounds.lo) == -128 && quant.Stored(bounds.hi) == 127;
}

void LowerClamp(Lowering& call, Interval bounds) {
  if (!call.Require(!std::isnan(bounds.lo) && !std::isnan(bounds.hi), rules::kNotFinite,
                    "a bound is NaN"))
    return;
  ir::Builder& b = call.builder();
  const TensorId x = call.In();
  const std::optional<ir::Quant> quant = b.program().tensors[x].quant;
  bounds.lo = std::min(bounds.lo, bounds.hi);
  const bool idle = bounds == Interval{} || (quant && AlreadyWithin(*quant, bounds));
  call.Result(idle ? x : b.Clamp(x, bounds));
}

void LowerLeakyRelu(Lowering& call) {
  const double slope = call.Real("negative_slope");
  if (!call.Require(!std::isnan(slope), rules::kNotFinite, "the slope is ", slope)) return;
  ir::Builder& b = call.builder();
  // LiteRT's LEAKY_RELU is defined for slopes that are not negative.
  call.Result(slope < 0 ? b.Binary(OpKind::kPrelu, call.In(), b.Scalar(slope))
                        : b.Unary({.kind = OpKind::kLeakyRelu, .value = slope}, call.In()));
}

void LowerHardSigmoid(Lowering& call) {
  call.RequireOrRewrite(false, kComposite, "it is hardsigmoid");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  call.Result(
      b.Scale(b.Clamp(b.Binary(OpKind::kAdd, call.In(), b.Scalar(3)), ir::kRelu6), 1.0 / 6));
}

void LowerSquare(Lowering& call) {
  call.RequireOrRewrite(false, kComposite, "it is a square");
  if (call.failed()) return;
  const TensorId x = call.In();
  call.Result(call.builder().Binary(OpKind::kMul, x, x));
}

void LowerSilu(Lowering& call) {
  call.RequireOrRewrite(false, kComposite, "it is SiLU");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const TensorId x = call.In();
  call.Result(b.Binary(OpKind::kMul, x, b.Unary(OpKind::kSigmoid, x)));
}

}  // namespace

OperatorList ActivationOperators() {
  constexpr std::string_view kSelf = "Tensor self";
  constexpr auto kMinMax = [](Lowering& call) {
    LowerClamp(call, {call.Real("min", -ir::kInfinity), call.Real("max", ir::kInfinity)});
  };
  return {
      {{"aten.relu.default", "aten.relu_.default"},
       QuantizerKind::kClamps,
       kSelf,
       InferSameTensor,
       [](Lowering& call) { LowerClamp(call, ir::kRelu); },
       {},
       Role::kActivation},
      {{"aten.relu6.default", "aten.relu6_.default"},
       QuantizerKind::kClamps,
       kSelf,
       InferSameTensor,
       [](Lowering& call) { LowerClamp(call, ir::kRelu6); },
       {},
       Role::kActivation},
      {{"aten.hardtanh.default", "aten.hardtanh_.default"},
       QuantizerKind::kClamps,
       "Tensor self, Scalar min_val=-1, Scalar max_val=1",
       InferSameTensor,
       [](Lowering& call) { LowerClamp(call, {call.Real("min_val"), call.Real("max_val")}); },
       {},
       Role::kActivation},
      {{"aten.clamp.default", "aten.clamp_.default"},
       QuantizerKind::kClamps,
       "Tensor self, Scalar? min=None, Scalar? max=None",
       InferSameShape,
       kMinMax},
      {{"aten.clamp_min.default"},
       QuantizerKind::kClamps,
       "Tensor self, Scalar min",
       InferSameShape,
       kMinMax},
      {{"aten.clamp_max.default"},
       QuantizerKind::kClamps,
       "Tensor self, Scalar max",
       InferSameShape,
       kMinMax},
      {{"aten.leaky_relu.default", "aten.leaky_relu_.default"},
       QuantizerKind::kRescales,
       "Tensor self, Scalar negative_slope=0.01",
       InferSameTensor,
       LowerLeakyRelu},
      {{"aten.sigmoid.default", "aten.sigmoid_.default"},
       QuantizerKind::kProbability,
       kSelf,
       InferSameShape,
       LowerUnary<OpKind::kSigmoid>,
       {},
       Role::kActivation},
      {{"aten.tanh.default", "aten.tanh_.default"},
       QuantizerKind::kTanh,
       kSelf,
       InferSameShape,
       LowerUnary<OpKind::kTanh>,
       {},
       Role::kActivation},
      {{"aten.hardswish.default", "aten.hardswish_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameTensor,
       LowerUnary<OpKind::kHardSwish>},
      {{"aten.hardsigmoid.default", "aten.hardsigmoid_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameTensor,
       LowerHardSigmoid,
       {&kComposite}},
      {{"aten.silu.default", "aten.silu_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameTensor,
       LowerSilu,
       {&kComposite}},
      {{"aten.square.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameTensor,
       LowerSquare,
       {&kComposite}},
      {{"aten.abs.default", "aten.abs_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameTensor,
       LowerUnary<OpKind::kAbs>},
      {{"aten.exp.default", "aten.exp_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameShape,
       LowerUnary<OpKind::kExp>},
      {{"aten.log.default", "aten.log_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameShape,
       LowerUnary<OpKind::kLog>},
      {{"aten.rsqrt.default", "aten.rsqrt_.default"},
       QuantizerKind::kRescales,
       kSelf,
       InferSameShape,
       LowerUnary<OpKind::kRsqrt>},
  };
}

}  // namespace nforge::core

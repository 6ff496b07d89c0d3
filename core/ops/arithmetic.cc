#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kBothBroadcast = {
    .code = "both_broadcast",
    .sentence = "One operand must have as many elements as the result.",
    .advice = "Expand one operand first.",
    .rewrite = "One operand is expanded by concatenation."};

constexpr Rule kAlpha = {.code = "alpha",
                         .sentence = "alpha must be 1.",
                         .advice = "Multiply the operand in an operator of its own.",
                         .rewrite = "A lossless multiplication comes first."};

constexpr Rule kFloatOperand = {
    .code = "float_operand",
    .sentence = "A constant operand must be an 8-bit tensor with one scale.",
    .advice = "Store it as a buffer, which the quantizer then quantizes.",
    .rewrite = "It is quantized over its own range, which loses nothing for a scalar."};

constexpr Rule kDivision = {
    .code = "division",
    .sentence = "The NPU cannot divide.",
    .advice = "Multiply by the reciprocal.",
    .rewrite = "Division by a constant becomes multiplication by its reciprocal."};

constexpr Rule kTensorDivision = {
    .code = "tensor_division",
    .sentence = "The NPU cannot divide by a tensor.",
    .advice = "Multiply by the reciprocal.",
    .rewrite = "It multiplies by four functions of the divisor, whose product is the reciprocal.",
    .level = RewriteLevel::kAll};

// Above the kernels' rank, a broadcast constant may have to be written out in full.
constexpr int64_t kMaxExpandedConstant = int64_t{1} << 24;

void InferBinary(Inference& call) {
  const std::optional<Shape> out = Broadcast(call.in(), call.ShapeOf("other"));
  if (!out)
    return call.Fail("cannot broadcast ", ToString(call.in()), " and ",
                     ToString(call.ShapeOf("other")));
  call.Result(*out);
}

void InferPrelu(Inference& call) {
  call.RequireSameType({"weight"});
  const int64_t channels = Rank(call.in()) > 1 ? call.in()[1] : 1;
  const Shape& slopes = call.ShapeOf("weight");
  if (Rank(slopes) > 1 || (NumElements(slopes) != 1 && NumElements(slopes) != channels)) {
    return call.Fail("the slopes have shape ", ToString(slopes), " for ", channels, " channels");
  }
  call.Result(call.in());
}

void CheckOperands(Lowering& call, TensorId x, TensorId y) {
  const ir::Builder& b = call.builder();
  const int64_t elements = NumElements(call.out());
  if (NumElements(b.shape(x)) != elements && NumElements(b.shape(y)) != elements) {
    call.RequireOrRewrite(false, kBothBroadcast, "the operands are ", ToString(b.shape(x)), " and ",
                          ToString(b.shape(y)));
  }
  for (const ir::Constant* constant : {b.constant(x), b.constant(y)}) {
    if (constant == nullptr) continue;
    call.RequireOrRewrite(constant->int8_quant().has_value(), kFloatOperand,
                          "an operand is a scalar or a constant of ", Name(constant->type()));
    call.Require(Rank(call.out()) <= ir::kMaxKernelRank || elements <= kMaxExpandedConstant,
                 rules::kRank, "it has ", Rank(call.out()),
                 " axes and a constant operand, which the NPU takes only up to 2^24 elements");
  }
}

template <OpKind kKind, bool kReversed = false>
void LowerBinary(Lowering& call) {
  TensorId x = call.In("self"), y = call.In("other");
  if (kReversed) std::swap(x, y);
  const double alpha = call.Real("alpha", 1);
  call.RequireOrRewrite(alpha == 1, kAlpha, "alpha is ", alpha);
  CheckOperands(call, x, y);
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  call.Result(b.Binary(kKind, x, alpha == 1 ? y : b.Scale(y, alpha)));
}

void LowerDivision(Lowering& call) {
  const ir::Constant* divisor = call.ConstantOf("other");
  if (divisor == nullptr) {
    call.RequireOrRewrite(false, kTensorDivision, "the divisor is not a constant");
    const TensorId x = call.In(), y = call.In("other");
    CheckOperands(call, x, y);
    if (!call.failed()) call.Result(call.builder().Binary(OpKind::kDivide, x, y));
    return;
  }
  call.RequireOrRewrite(false, kDivision, "it divides by a constant");
  if (call.failed()) return;
  const ir::Constant distinct = divisor->Compact();
  std::vector<double> reciprocals = distinct.Reals();
  for (double& value : reciprocals) value = 1 / value;
  ir::Builder& b = call.builder();
  const TensorId x = call.In(),
                 y = b.program().AddConstant(ir::Constant::FromReals(distinct.shape(), reciprocals)
                                                 .Expanded(divisor->shape()));
  CheckOperands(call, x, y);
  if (!call.failed()) call.Result(b.Binary(OpKind::kMul, x, y));
}

void LowerPrelu(Lowering& call) {
  ir::Builder& b = call.builder();
  const TensorId x = call.In();
  Shape per_channel(b.shape(x).size(), 1);
  if (Rank(per_channel) > 1) per_channel[1] = NumElements(call.ShapeOf("weight"));
  const TensorId slopes = b.Reshape(call.In("weight"), per_channel);
  CheckOperands(call, x, slopes);
  if (!call.failed()) call.Result(b.Binary(OpKind::kPrelu, x, slopes));
}

void LowerNegation(Lowering& call) {
  ir::Builder& b = call.builder();
  call.Result(b.Binary(OpKind::kSub, b.Scalar(0), call.In()));
}

}  // namespace

OperatorList ArithmeticOperators() {
  constexpr std::string_view kWithAlpha = "Tensor self, Operand other, Scalar alpha=1";
  constexpr std::string_view kPlain = "Tensor self, Operand other";
  const std::vector<const Rule*> plain = {&kBothBroadcast, &kFloatOperand};
  const std::vector<const Rule*> with_alpha = {&kBothBroadcast, &kFloatOperand, &kAlpha};
  return {
      {{"aten.add.Tensor", "aten.add.Scalar", "aten.add_.Tensor"},
       QuantizerKind::kRescales,
       kWithAlpha,
       InferBinary,
       LowerBinary<OpKind::kAdd>,
       with_alpha},
      {{"aten.sub.Tensor", "aten.sub.Scalar", "aten.sub_.Tensor"},
       QuantizerKind::kRescales,
       kWithAlpha,
       InferBinary,
       LowerBinary<OpKind::kSub>,
       with_alpha},
      {{"aten.rsub.Scalar", "aten.rsub.Tensor"},
       QuantizerKind::kRescales,
       kWithAlpha,
       InferBinary,
       LowerBinary<OpKind::kSub, true>,
       with_alpha},
      {{"aten.mul.Tensor", "aten.mul.Scalar", "aten.mul_.Tensor"},
       QuantizerKind::kRescales,
       kPlain,
       InferBinary,
       LowerBinary<OpKind::kMul>,
       plain},
      {{"aten.div.Tensor", "aten.div.Scalar", "aten.div_.Tensor"},
       QuantizerKind::kRescales,
       kPlain,
       InferBinary,
       LowerDivision,
       {&kDivision, &kTensorDivision, &kBothBroadcast, &kFloatOperand}},
      {{"aten.maximum.default"},
       QuantizerKind::kJoins,
       kPlain,
       InferBinary,
       LowerBinary<OpKind::kMaximum>,
       plain},
      {{"aten.minimum.default"},
       QuantizerKind::kJoins,
       kPlain,
       InferBinary,
       LowerBinary<OpKind::kMinimum>,
       plain},
      {{"aten.prelu.default"},
       QuantizerKind::kRescales,
       "Tensor self, Tensor weight",
       InferPrelu,
       LowerPrelu,
       {&kFloatOperand}},
      {{"aten.neg.default", "aten.neg_.default"},
       QuantizerKind::kRescales,
       "Tensor self",
       InferSameTensor,
       LowerNegation},
  };
}

}  // namespace nforge::core

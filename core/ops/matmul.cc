#include <cmath>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/ops/families.h"
#include "core/ops/filter.h"
#include "core/ops/inference.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kAlphaBeta = {
    .code = "alpha_beta",
    .sentence = "alpha and beta must be 1.",
    .advice = "Multiply the weights and the bias by them before quantizing.",
    .rewrite = "They are folded into the bias and into the result's scale."};

constexpr Rule kBiasShape = {
    .code = "bias_shape",
    .sentence = "The bias must have one value for each output feature.",
    .advice = "Add the tensor in an operator of its own.",
    .rewrite = "One value is repeated. A bias that differs between rows becomes an addition."};

constexpr Rule kDeepPerChannel = {
    .code = "linear_depth",
    .sentence =
        "A linear layer with a scale for each channel must have at most {} inputs, rounded "
        "up to {figure}, so that it can be a convolution.",
    .advice = "Quantize its weights per tensor.",
    .limit = &Target::max_filter_volume,
    .rewrite = "It stays FULLY_CONNECTED, a form that NXP's backend never sends.",
    .figure = &Target::macs_per_pipe};

// The shape of a x b by the rules of torch.matmul.
Shape ProductShape(Inference& call, Shape a, Shape b) {
  const std::string shapes = absl::StrCat(ToString(a), " and ", ToString(b));
  const bool a_is_vector = Rank(a) == 1, b_is_vector = Rank(b) == 1;
  if (a_is_vector) a.insert(a.begin(), 1);
  if (b_is_vector) b.push_back(1);
  std::optional<Shape> out;
  if (!a.empty() && !b.empty() && a.back() == b[Rank(b) - 2]) {
    out = Broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  }
  if (!out) {
    call.Fail("cannot multiply ", shapes);
    return {};
  }
  if (!a_is_vector) out->push_back(a[Rank(a) - 2]);
  if (!b_is_vector) out->push_back(b.back());
  return *out;
}

void CheckAddend(Inference& call, std::string_view name, const Shape& out) {
  if (Broadcast(call.ShapeOf(name), out) != out) {
    call.Fail("cannot add ", ToString(call.ShapeOf(name)), " to ", ToString(out));
  }
}

std::string_view Left(const Call& call) { return call.Has("mat1") ? "mat1" : call.first(); }
std::string_view Right(const Call& call) { return call.Has("mat2") ? "mat2" : "other"; }

// mm and addmm have kRank 2, bmm 3, and matmul 0 for any.
template <int kRank>
void InferProduct(Inference& call) {
  call.RequireSameType({Left(call), Right(call)});
  const Shape& a = call.ShapeOf(Left(call));
  const Shape& b = call.ShapeOf(Right(call));
  if (kRank > 0 && (Rank(a) != kRank || Rank(b) != kRank || (kRank == 3 && a[0] != b[0]))) {
    return call.Fail("cannot multiply ", ToString(a), " and ", ToString(b), " as operands of rank ",
                     kRank);
  }
  const Shape out = ProductShape(call, a, b);
  if (call.Has("mat1")) CheckAddend(call, "self", out);
  call.Result(out);
}

void InferLinear(Inference& call) {
  call.RequireSameType({"weight", "bias"});
  const Shape& weight = call.ShapeOf("weight");
  if (Rank(weight) > 2) return call.Fail("the weights have rank ", Rank(weight));
  const Shape out = ProductShape(call, call.in(), {weight.rbegin(), weight.rend()});
  CheckAddend(call, "bias", out);
  call.Result(out);
}

int64_t ProductMacs(const Call& call) {
  return NumElements({NumElements(call.out()), call.ShapeOf(Left(call)).back()});
}

// `weights` is [out, in]. The result is [rows, out].
TensorId FullyConnected(ir::Builder& b, TensorId x, const ir::Constant& weights,
                        std::vector<double> bias) {
  const int64_t rows = NumElements(b.shape(x)) / weights.shape()[1];
  return b.Add({.kind = OpKind::kFullyConnected,
                .inputs = {b.Reshape(x, {rows, weights.shape()[1]})},
                .filter = std::make_shared<const ir::Filter>(ir::Filter{weights, std::move(bias)})},
               {rows, weights.shape()[0]});
}

// alpha * (x times the weights) + beta * bias. `output_axis` is that of the weights.
void LowerAffine(Lowering& call, std::string_view weights_name, int output_axis,
                 std::string_view bias_name) {
  ir::Builder& b = call.builder();
  const TensorId x = call.In(Left(call));
  const double alpha = call.Real("alpha", 1), beta = call.Real("beta", 1);
  call.RequireOrRewrite(alpha == 1 && beta == 1, kAlphaBeta, "alpha is ", alpha, " and beta ",
                        beta);
  call.Require(std::isfinite(alpha) && std::isfinite(beta), rules::kNotFinite, "alpha is ", alpha,
               " and beta ", beta);
  const int64_t depth = b.shape(x).back(),
                features = NumElements(call.ShapeOf(weights_name)) / depth;
  const Shape bias_shape = PadToRank(call.ShapeOf(bias_name), 1);
  const bool per_feature =
      NumElements(bias_shape) == bias_shape.back() && Rank(call.ShapeOf(weights_name)) == 2;
  if (call.Has(bias_name) && (!per_feature || bias_shape.back() != features)) {
    call.RequireOrRewrite(false, kBiasShape, "the bias has shape ", ToString(bias_shape));
  }
  const bool added_after = call.Has(bias_name) && (!per_feature || alpha == 0);
  const ir::Constant* given =
      CheckWeights(call, weights_name, Rank(call.ShapeOf(weights_name)) == 2 ? output_axis : -1);
  if (given != nullptr && given->channel_axis() >= 0) {
    call.RequireOrRewrite(
        call.target().FilterVolume(1, 1, depth) <= call.target().max_filter_volume, kDeepPerChannel,
        "it has ", depth);
  }
  std::vector<double> bias = CheckBias(call, added_after ? "" : bias_name, x, given, features);
  if (call.failed() || given == nullptr) return;

  if (alpha != 0) {
    for (double& value : bias) value *= beta / alpha;
  }
  const ir::Constant weights = output_axis == 0
                                   ? given->Reshaped({features, depth})
                                   : given->Reshaped({depth, features}).Transposed({1, 0});
  TensorId y = b.Scale(FullyConnected(b, x, weights, std::move(bias)), alpha);
  if (added_after)
    y = b.Binary(OpKind::kAdd, b.Reshape(y, PadToRank(call.out(), 1)),
                 b.Scale(call.In(bias_name), beta));
  call.Result(y);
}

// ExecuTorch turns a linear layer on a strided input into a bmm with copies of the weights.
std::optional<ir::Constant> RepeatedWeights(const ir::Constant* batch) {
  const std::optional<ir::Quant> quant = batch != nullptr ? batch->int8_quant() : std::nullopt;
  if (!quant || quant->zero_point != 0) return std::nullopt;
  const Shape& shape = batch->shape();
  const SharedBytes bytes =
      (batch->Compact().shape()[0] == 1 ? batch->Sliced(0, 0, 1, 1) : *batch).RowMajor();
  const size_t size = shape[1] * shape[2];
  CostLimit::Use(static_cast<int64_t>(bytes.size() - size));
  if (bytes.view().substr(size) != bytes.view().substr(0, bytes.size() - size)) return std::nullopt;
  return batch->Sliced(0, 0, 1, 1).Reshaped({shape[1], shape[2]}).Transposed({1, 0});
}

void LowerBatchProduct(Lowering& call) {
  ir::Builder& b = call.builder();
  Shape left = PadToRank(call.in(), 2), right = call.ShapeOf(Right(call));
  if (Rank(right) == 1) right.push_back(1);
  const Shape batch =
      Broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2}).value_or(Shape{});
  const auto as_batch = [&](TensorId x, const Shape& shape) {
    Shape full = batch;
    full.insert(full.end(), shape.end() - 2, shape.end());
    return b.Reshape(b.Expand(b.Reshape(x, shape), full),
                     {NumElements(batch), shape[Rank(shape) - 2], shape.back()});
  };
  const TensorId x = as_batch(call.In(), left), y = as_batch(call.In(Right(call)), right);
  if (call.may_rewrite()) {
    if (const std::optional<ir::Constant> weights = RepeatedWeights(b.constant(y))) {
      CostLimit::Keep(right.back(), sizeof(double));
      return call.Result(FullyConnected(b, x, *weights, std::vector<double>(right.back())));
    }
  }
  call.Result(b.Add({.kind = OpKind::kBatchMatMul, .inputs = {x, y}},
                    {NumElements(batch), left[Rank(left) - 2], right.back()}));
}

void LowerMatmul(Lowering& call) {
  if (Rank(call.ShapeOf("other")) <= 2 && call.ConstantOf("other") != nullptr)
    return LowerAffine(call, "other", 1, "");
  LowerBatchProduct(call);
}

}  // namespace

OperatorList MatmulOperators() {
  return {
      {{"aten.addmm.default"},
       QuantizerKind::kFilter,
       "Tensor self, Tensor mat1, Tensor mat2, Scalar beta=1, Scalar alpha=1",
       InferProduct<2>,
       [](Lowering& call) { LowerAffine(call, "mat2", 1, "self"); },
       {&kConstantWeights, &kWeightQuantization, &kFloatWeights, &kDeepPerChannel, &kBiasScale,
        &kBiasShape, &kAlphaBeta},
       Role::kCompute,
       ProductMacs},
      {{"aten.mm.default"},
       QuantizerKind::kFilter,
       "Tensor self, Tensor mat2",
       InferProduct<2>,
       [](Lowering& call) { LowerAffine(call, "mat2", 1, ""); },
       {&kConstantWeights, &kWeightQuantization, &kFloatWeights, &kDeepPerChannel},
       Role::kCompute,
       ProductMacs},
      {{"aten.linear.default"},
       QuantizerKind::kFilter,
       "Tensor input, Tensor weight, Tensor? bias=None",
       InferLinear,
       [](Lowering& call) { LowerAffine(call, "weight", 0, "bias"); },
       {&kConstantWeights, &kWeightQuantization, &kFloatWeights, &kDeepPerChannel, &kBiasScale,
        &kBiasShape},
       Role::kCompute,
       ProductMacs},
      {{"aten.bmm.default"},
       QuantizerKind::kProduct,
       "Tensor self, Tensor mat2",
       InferProduct<3>,
       LowerBatchProduct,
       {&rules::kMatmulZeroPoint},
       Role::kCompute,
       ProductMacs},
      {{"aten.matmul.default"},
       QuantizerKind::kProduct,
       "Tensor self, Tensor other",
       InferProduct<0>,
       LowerMatmul,
       {&kWeightQuantization, &kFloatWeights, &kDeepPerChannel, &rules::kMatmulZeroPoint},
       Role::kCompute,
       ProductMacs},
  };
}

}  // namespace nforge::core

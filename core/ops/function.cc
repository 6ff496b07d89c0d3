#include <cmath>
#include <numbers>

#include "core/ir/norm.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

constexpr Rule kFunction = {
    .code = "function",
    .sentence = "The NPU has no operator for this function.",
    .advice = "Use hardswish, sigmoid, tanh or ReLU.",
    .rewrite =
        "Two 1 x 1 convolutions add up straight pieces. For each of the 256 inputs, the result is "
        "less than a step from the function's. A chain of functions of one tensor is built as one.",
    .level = RewriteLevel::kAll};

constexpr Rule kPower = {.code = "power",
                         .sentence = "The NPU has no operator for a power.",
                         .advice = "Write it as a product.",
                         .rewrite = "A square is a product, and the power -0.5 is RSQRT."};

void LowerFunction(Lowering& call, ir::Function function) {
  const ir::TensorId x = call.In();
  if (call.builder().constant(x) == nullptr)
    call.RequireOrRewrite(false, kFunction, "it is ", call.node().shown_op());
  if (!call.failed()) call.Result(call.builder().Apply(std::move(function), x));
}

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

void InferGelu(Inference& call) {
  if (call.Text("approximate") != "none" && call.Text("approximate") != "tanh")
    return call.Fail("'approximate' must be 'none' or 'tanh'");
  InferSameTensor(call);
}

void LowerGelu(Lowering& call) {
  LowerFunction(call, [by_tanh = call.Text("approximate") == "tanh"](double x) {
    const double odd = by_tanh
                           ? std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))
                           : std::erf(x / std::numbers::sqrt2);
    return x * (1 + odd) / 2;
  });
}

void LowerExponentialUnit(Lowering& call, double alpha, double scale, double input_scale) {
  LowerFunction(
      call, [=](double x) { return scale * (x > 0 ? x : alpha * std::expm1(x * input_scale)); });
}

void LowerSoftplus(Lowering& call) {
  LowerFunction(call, [beta = call.Real("beta"), threshold = call.Real("threshold")](double x) {
    return x * beta > threshold ? x : Softplus(x * beta) / beta;
  });
}

void LowerPower(Lowering& call) {
  const double exponent = call.Real("exponent");
  if (exponent == 0.5) return LowerFunction(call, ir::SquareRoot);
  if (exponent != 2 && exponent != -0.5)
    return LowerFunction(call, [exponent](double x) { return std::pow(x, exponent); });
  const ir::TensorId x = call.In();
  ir::Builder& b = call.builder();
  call.RequireOrRewrite(false, kPower, "the exponent is ", exponent);
  if (!call.failed())
    call.Result(exponent == 2 ? b.Binary(ir::OpKind::kMul, x, x) : b.Unary(ir::OpKind::kRsqrt, x));
}

// PyTorch decides on which side of a jump a value lies in single precision.
float Single(double x) { return static_cast<float>(x); }

Operator Entry(std::vector<std::string_view> names, void (*lower)(Lowering&),
               std::string_view signature = "Tensor self",
               void (*infer)(Inference&) = InferSameShape) {
  return {std::move(names), QuantizerKind::kRescales, signature, infer, lower, {&kFunction}};
}

template <double (*kAt)(double)>
Operator Plain(std::vector<std::string_view> names) {
  return Entry(std::move(names), [](Lowering& call) { LowerFunction(call, kAt); });
}

// Rounding a step function's operand can move its result by a whole jump, so the quantizer does
// not.
template <double (*kAt)(double)>
Operator Step(std::vector<std::string_view> names) {
  Operator op = Plain<kAt>(std::move(names));
  op.quantizer_kind = QuantizerKind::kNone;
  return op;
}

}  // namespace

OperatorList FunctionOperators() {
  Operator power = Entry({"aten.pow.Tensor_Scalar"}, LowerPower, "Tensor self, Scalar exponent");
  power.rules.push_back(&kPower);
  return {
      Entry({"aten.gelu.default"}, LowerGelu, "Tensor self, str approximate=none", InferGelu),
      Entry(
          {"aten.elu.default", "aten.elu_.default"},
          [](Lowering& c) {
            LowerExponentialUnit(c, c.Real("alpha"), c.Real("scale"), c.Real("input_scale"));
          },
          "Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1"),
      Entry(
          {"aten.selu.default"},
          [](Lowering& c) { LowerExponentialUnit(c, 1.6732632423543772, 1.0507009873554805, 1); }),
      Entry(
          {"aten.celu.default"},
          [](Lowering& c) { LowerExponentialUnit(c, c.Real("alpha"), 1, 1 / c.Real("alpha")); },
          "Tensor self, Scalar alpha=1"),
      Entry({"aten.softplus.default"}, LowerSoftplus,
            "Tensor self, Scalar beta=1, Scalar threshold=20"),
      Plain<[](double x) { return x * std::tanh(Softplus(x)); }>(
          {"aten.mish.default", "aten.mish_.default"}),
      Plain<[](double x) { return -Softplus(-x); }>({"aten.log_sigmoid.default"}),
      Entry(
          {"aten.softshrink.default"},
          [](Lowering& c) {
            LowerFunction(c, [gap = c.Real("lambd")](double x) {
              return x - ir::Interval{-gap, gap}.Clamp(x);
            });
          },
          "Tensor self, Scalar lambd=0.5"),
      Entry(
          {"aten.hardshrink.default"},
          [](Lowering& c) {
            LowerFunction(c, [gap = Single(c.Real("lambd"))](double x) {
              return std::abs(Single(x)) > gap ? x : 0;
            });
          },
          "Tensor self, Scalar lambd=0.5"),
      Entry(
          {"aten.threshold.default"},
          [](Lowering& c) {
            LowerFunction(c, [least = Single(c.Real("threshold")), value = c.Real("value")](
                                 double x) { return Single(x) > least ? x : value; });
          },
          "Tensor self, Scalar threshold, Scalar value"),
      std::move(power),
      Plain<ir::SquareRoot>({"aten.sqrt.default"}),
      Plain<[](double x) { return 1 / x; }>({"aten.reciprocal.default"}),
      Plain<[](double x) { return std::erf(x); }>({"aten.erf.default"}),
      Plain<[](double x) { return std::expm1(x); }>({"aten.expm1.default"}),
      Plain<[](double x) { return std::exp2(x); }>({"aten.exp2.default"}),
      Plain<[](double x) { return std::log1p(x); }>({"aten.log1p.default"}),
      Plain<[](double x) { return std::log2(x); }>({"aten.log2.default"}),
      Plain<[](double x) { return std::log10(x); }>({"aten.log10.default"}),
      Plain<[](double x) { return std::sin(x); }>({"aten.sin.default"}),
      Plain<[](double x) { return std::cos(x); }>({"aten.cos.default"}),
      Plain<[](double x) { return std::tan(x); }>({"aten.tan.default"}),
      Plain<[](double x) { return std::asin(x); }>({"aten.asin.default"}),
      Plain<[](double x) { return std::acos(x); }>({"aten.acos.default"}),
      Plain<[](double x) { return std::atan(x); }>({"aten.atan.default"}),
      Plain<[](double x) { return std::sinh(x); }>({"aten.sinh.default"}),
      Plain<[](double x) { return std::cosh(x); }>({"aten.cosh.default"}),
      Plain<[](double x) { return std::asinh(x); }>({"aten.asinh.default"}),
      Plain<[](double x) { return std::atanh(x); }>({"aten.atanh.default"}),
      Step<[](double x) -> double { return std::floor(Single(x)); }>({"aten.floor.default"}),
      Step<[](double x) -> double { return std::ceil(Single(x)); }>({"aten.ceil.default"}),
      Step<[](double x) -> double { return std::trunc(Single(x)); }>({"aten.trunc.default"}),
      Step<[](double x) -> double { return std::nearbyint(Single(x)); }>({"aten.round.default"}),
      Step<[](double x) { return x == 0 ? 0 : std::copysign(1.0, x); }>({"aten.sign.default"}),
  };
}

}  // namespace nforge::core

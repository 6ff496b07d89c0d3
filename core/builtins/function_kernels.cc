#include <cmath>
#include <numbers>
#include <numeric>

#include "core/builtins/float_call.h"
#include "core/graph/aten_names.h"

namespace nforge::core::builtins {
namespace {

using enum Builtin;
using litert::TensorType;

template <Builtin kCode>
int Plain(FloatCall& call) {
  return call.b().Unary(kCode, call.RealIn());
}

template <Builtin kCode>
int OfTwo(FloatCall& call) {
  const int x = call.In();
  return call.b().Binary(kCode, x, call.In("other"));
}

int Reciprocal(SubgraphBuilder& b, int x) { return b.Binary(DIV, b.Scalar(1), x); }

int Sign(SubgraphBuilder& b, int x) {
  const int positive = b.Cast(b.Binary(GREATER, x, 0.0), TensorType::FLOAT32);
  return b.Binary(SUB, positive, b.Cast(b.Binary(LESS, x, 0.0), TensorType::FLOAT32));
}

int WithSignOf(SubgraphBuilder& b, int x, int size) {
  const int negative = b.Binary(LESS, x, 0.0);
  return b.Select(negative, b.Unary(NEG, size), size);
}

// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
int Erf(SubgraphBuilder& b, int x) {
  if (b.is_for_evaluator()) return b.Unary(CUSTOM, x);
  const int t = Reciprocal(b, b.Binary(ADD, b.Binary(MUL, b.Unary(ABS, x), 0.3275911), 1.0));
  int tail = b.Binary(MUL, t, -1.061405429);
  for (const double coefficient : {1.453152027, -1.421413741, 0.284496736, -0.254829592})
    tail = b.Binary(MUL, b.Binary(ADD, tail, coefficient), t);
  return WithSignOf(
      b, x,
      b.Binary(ADD, b.Binary(MUL, tail, b.Unary(EXP, b.Unary(NEG, b.Unary(SQUARE, x)))), 1.0));
}

// Their formula 4.4.49, which is within 2e-8 up to 1. Beyond, it is taken of the reciprocal.
int ArcTangent(SubgraphBuilder& b, int x) {
  const int size = b.Unary(ABS, x), small = b.Binary(MINIMUM, size, Reciprocal(b, size));
  const int square = b.Unary(SQUARE, small);
  int series = b.Binary(MUL, square, 0.0028662257);
  for (const double coefficient : {-0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393,
                                   -0.1420889944, 0.1999355085, -0.3333314528})
    series = b.Binary(MUL, b.Binary(ADD, series, coefficient), square);
  const int angle = b.Binary(MUL, b.Binary(ADD, series, 1.0), small);
  const int is_large = b.Binary(GREATER, size, 1.0);
  const int complement = b.Binary(ADD, b.Unary(NEG, angle), std::numbers::pi / 2);
  return WithSignOf(b, x, b.Select(is_large, complement, angle));
}

int ArcSine(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn();
  const int cosine = b.Unary(SQRT, b.Binary(ADD, b.Unary(NEG, b.Unary(SQUARE, x)), 1.0));
  return ArcTangent(b, b.Binary(DIV, x, cosine));
}

template <Builtin kCode>
int Hyperbolic(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int rising = Plain<EXP>(call);
  return b.Binary(MUL, b.Binary(kCode, rising, Reciprocal(b, rising)), 0.5);
}

int AreaSine(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn(), root = b.Unary(SQRT, b.Binary(ADD, b.Unary(SQUARE, x), 1.0));
  return WithSignOf(b, x, b.Unary(LOG, b.Binary(ADD, b.Unary(ABS, x), root)));
}

int AreaTangent(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn(), above = b.Binary(ADD, x, 1.0);
  const int ratio = b.Binary(DIV, above, b.Binary(ADD, b.Unary(NEG, x), 1.0));
  return b.Binary(MUL, b.Unary(LOG, ratio), 0.5);
}

// The operand where `tested` is above the named bound, and `otherwise` elsewhere.
int KeepAbove(FloatCall& call, int tested, std::string_view bound, double otherwise) {
  const int is_above = call.b().Binary(GREATER, tested, call.Real(bound));
  const int x = call.RealIn();
  return call.b().Select(is_above, x, call.b().Scalar(otherwise));
}

int Gelu(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn();
  if (b.is_for_evaluator())
    return b.Unary(GELU, x,
                   OptionsTable::Make(Options::Gelu, litert::CreateGeluOptions,
                                      call.Text("approximate") == "tanh"));
  int curve = 0;
  if (call.Text("approximate") == "tanh") {
    const int cubic =
        b.Binary(MUL, x, b.Binary(ADD, b.Binary(MUL, b.Unary(SQUARE, x), 0.044715), 1.0));
    curve = b.Unary(TANH, b.Binary(MUL, cubic, std::sqrt(2 / std::numbers::pi)));
  } else {
    curve = Erf(b, b.Binary(MUL, x, 1 / std::numbers::sqrt2));
  }
  return b.Binary(MUL, b.Binary(MUL, b.Binary(ADD, curve, 1.0), x), 0.5);
}

int Elu(FloatCall& call, double alpha, double scale, double input_scale) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn();
  if (alpha == 1 && scale == 1 && input_scale == 1) return b.Unary(ELU, x);
  const int below =
      b.Binary(SUB, b.Unary(EXP, b.Binary(MUL, b.Binary(MINIMUM, x, 0.0), input_scale)), 1.0);
  const int above = b.Unary(RELU, x);
  return b.Binary(MUL, b.Binary(ADD, above, b.Binary(MUL, below, alpha)), scale);
}

// In a form that cannot overflow.
int Softplus(SubgraphBuilder& b, int x) {
  const int rest = b.Unary(LOG, b.Binary(ADD, b.Unary(EXP, b.Unary(NEG, b.Unary(ABS, x))), 1.0));
  return b.Binary(ADD, b.Unary(RELU, x), rest);
}

int ScaledSoftplus(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn(), scaled = b.Binary(MUL, x, call.Real("beta"));
  const int is_linear = b.Binary(GREATER, scaled, call.Real("threshold"));
  return b.Select(is_linear, x, b.Binary(DIV, Softplus(b, scaled), call.Real("beta")));
}

int Power(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn();
  const double exponent = call.Real("exponent"), size = std::abs(exponent);
  if (b.is_for_evaluator() && size != 2 && size != 0.5) return b.Binary(POW, x, exponent);
  Require(exponent != 0 && size <= 64, "the exponent is ", exponent);
  int power = x;
  if (size == std::floor(size)) {
    for (int i = 1; i < size; ++i) power = b.Binary(MUL, power, x);
  } else {
    power = size == 0.5 ? b.Unary(SQRT, x) : b.Unary(EXP, b.Binary(MUL, b.Unary(LOG, x), size));
  }
  return exponent < 0 ? Reciprocal(b, power) : power;
}

int Divide(FloatCall& call) {
  const int x = call.RealIn();
  return call.b().Binary(DIV, x, call.In("other"));
}

// TFLite Micro has no kernel for it, so there a negative base gets its sign by hand.
int PowerOfTensors(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int base = call.RealIn(), exponent = b.Cast(call.In("exponent"), TensorType::FLOAT32);
  if (b.is_for_evaluator()) return b.Binary(POW, base, exponent);
  const int logarithm = b.Binary(MAXIMUM, b.Unary(LOG, b.Unary(ABS, base)), -1e30);
  const int size = b.Unary(EXP, b.Binary(MUL, logarithm, exponent));
  const int odd = b.Binary(MUL, b.Binary(FLOOR_MOD, exponent, 2.0),
                           b.Cast(b.Binary(LESS, base, 0.0), TensorType::FLOAT32));
  return b.Select(odd, b.Unary(NEG, size), size);
}

int RoundedDivision(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  if (AtenName(call.node().op) == "floor_divide" || call.Text("rounding_mode") == "floor")
    return OfTwo<FLOOR_DIV>(call);
  const int ratio = Divide(call);
  return call.Has("rounding_mode") ? WithSignOf(b, ratio, b.Unary(FLOOR, b.Unary(ABS, ratio)))
                                   : ratio;
}

int RestAsInC(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int size = Plain<ABS>(call);
  return WithSignOf(
      b, call.RealIn(),
      b.Binary(FLOOR_MOD, size, b.Unary(ABS, b.Cast(call.In("other"), TensorType::FLOAT32))));
}

int Negation(FloatCall& call) {
  return call.b().Unary(LOGICAL_NOT, call.b().Cast(call.In(), TensorType::BOOL));
}

template <int (*kLogical)(FloatCall&)>
int Bitwise(FloatCall& call) {
  Require(call.node().type().type == DataType::kBool, "it works on the bits of integers");
  return kLogical(call);
}

template <Builtin kCode>
int Logical(FloatCall& call) {
  const int x = call.b().Cast(call.In(), TensorType::BOOL);
  return call.b().Binary(kCode, x, call.b().Cast(call.In("other"), TensorType::BOOL));
}

int Where(FloatCall& call) {
  const int condition = call.In(),
            x = call.b().Cast(call.In("self"), HeldType(call.node().type().type));
  return call.b().Select(condition, x, call.In("other"));
}

int MaskedFill(FloatCall& call) {
  const int x = call.In(), mask = call.In("mask");
  return call.b().Select(mask, call.b().Cast(call.In("value"), call.b().type(x)), x);
}

constexpr FloatKernel kFunctionKernels[] = {
    {"sin.default", Plain<SIN>},
    {"cos.default", Plain<COS>},
    {"sqrt.default", Plain<SQRT>},
    {"floor.default", Plain<FLOOR>},
    {"ceil.default", Plain<CEIL>},
    {"round.default", Plain<ROUND>},
    {"tan.default",
     [](FloatCall& c) {
       const int sine = Plain<SIN>(c);
       return c.b().Binary(DIV, sine, Plain<COS>(c));
     }},
    {"sign.default", [](FloatCall& c) { return Sign(c.b(), c.RealIn()); }},
    {"reciprocal.default", [](FloatCall& c) { return Reciprocal(c.b(), c.RealIn()); }},
    {"log1p.default",
     [](FloatCall& c) { return c.b().Unary(LOG, c.b().Binary(ADD, c.RealIn(), 1.0)); }},
    {"log2.default",
     [](FloatCall& c) { return c.b().Binary(MUL, Plain<LOG>(c), std::numbers::log2e); }},
    {"log10.default",
     [](FloatCall& c) { return c.b().Binary(MUL, Plain<LOG>(c), std::numbers::log10e); }},
    {"expm1.default", [](FloatCall& c) { return c.b().Binary(SUB, Plain<EXP>(c), 1.0); }},
    {"erf.default", [](FloatCall& c) { return Erf(c.b(), c.RealIn()); }},
    {"gelu.default", Gelu},
    {"elu.default elu_.default",
     [](FloatCall& c) { return Elu(c, c.Real("alpha"), c.Real("scale"), c.Real("input_scale")); }},
    {"selu.default",
     [](FloatCall& c) { return Elu(c, 1.6732632423543772, 1.0507009873554805, 1); }},
    {"celu.default", [](FloatCall& c) { return Elu(c, c.Real("alpha"), 1, 1 / c.Real("alpha")); }},
    {"softshrink.default",
     [](FloatCall& c) {
       const int x = c.RealIn();
       return c.b().Binary(SUB, x, c.b().Clamp(x, {-c.Real("lambd"), c.Real("lambd")}));
     }},
    {"hardshrink.default", [](FloatCall& c) { return KeepAbove(c, Plain<ABS>(c), "lambd", 0); }},
    {"threshold.default",
     [](FloatCall& c) { return KeepAbove(c, c.RealIn(), "threshold", c.Real("value")); }},
    {"trunc.default",
     [](FloatCall& c) { return WithSignOf(c.b(), c.RealIn(), c.b().Unary(FLOOR, Plain<ABS>(c))); }},
    {"exp2.default",
     [](FloatCall& c) {
       return c.b().Unary(EXP, c.b().Binary(MUL, c.RealIn(), std::numbers::ln2));
     }},
    {"sinh.default", Hyperbolic<SUB>},
    {"cosh.default", Hyperbolic<ADD>},
    {"asinh.default", AreaSine},
    {"atanh.default", AreaTangent},
    {"atan.default", [](FloatCall& c) { return ArcTangent(c.b(), c.RealIn()); }},
    {"asin.default", ArcSine},
    {"acos.default",
     [](FloatCall& c) {
       return c.b().Binary(ADD, c.b().Unary(NEG, ArcSine(c)), std::numbers::pi / 2);
     }},
    {"softplus.default", ScaledSoftplus},
    {"mish.default mish_.default",
     [](FloatCall& c) {
       return c.b().Binary(MUL, c.RealIn(), c.b().Unary(TANH, Softplus(c.b(), c.RealIn())));
     }},
    {"log_sigmoid.default",
     [](FloatCall& c) { return c.b().Unary(NEG, Softplus(c.b(), Plain<NEG>(c))); }},
    {"pow.Tensor_Scalar", Power},
    {"div.Tensor div.Scalar div_.Tensor", Divide},
    {"eq.Scalar eq.Tensor", OfTwo<EQUAL>},
    {"ne.Scalar ne.Tensor", OfTwo<NOT_EQUAL>},
    {"lt.Scalar lt.Tensor", OfTwo<LESS>},
    {"le.Scalar le.Tensor", OfTwo<LESS_EQUAL>},
    {"gt.Scalar gt.Tensor", OfTwo<GREATER>},
    {"ge.Scalar ge.Tensor", OfTwo<GREATER_EQUAL>},
    {"logical_and.default", Logical<LOGICAL_AND>},
    {"logical_or.default", Logical<LOGICAL_OR>},
    {"logical_not.default", Negation},
    {"bitwise_and.Tensor __and__.Tensor", Bitwise<Logical<LOGICAL_AND>>},
    {"bitwise_or.Tensor __or__.Tensor", Bitwise<Logical<LOGICAL_OR>>},
    {"bitwise_not.default", Bitwise<Negation>},
    {"pow.Tensor_Tensor pow.Scalar", PowerOfTensors},
    {"div.Tensor_mode div_.Tensor_mode div.Scalar_mode floor_divide.default", RoundedDivision},
    {"remainder.Scalar remainder.Tensor", OfTwo<FLOOR_MOD>},
    {"fmod.Scalar fmod.Tensor", RestAsInC},
    {"where.self where.ScalarSelf where.ScalarOther where.Scalar", Where},
    {"masked_fill.Scalar masked_fill_.Scalar", MaskedFill},
};

}  // namespace

std::span<const FloatKernel> FunctionKernels() { return kFunctionKernels; }

}  // namespace nforge::core::builtins

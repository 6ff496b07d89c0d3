#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/frontend/onnx/old_opsets.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/spelling/einsum.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

using spelling::Term;

Ref Real(const SourceNode& node, int index = 0) {
  const Ref x = node.In(index);
  Require(node.g().type(x) == DataType::kFloat32, "it computes on ", Name(node.g().type(x)),
          " at run time");
  return x;
}

void Function(SourceNode& node, std::string_view name) {
  node.Out(Unary(node.g(), name, Real(node)));
}

void Function(SourceNode& node, std::string_view op, GraphWriter::Argument argument) {
  node.Out(node.g().Call(op, {{"self", Real(node)}, std::move(argument)}, DataType::kFloat32,
                         node.ShapeOf(0)));
}

// Narrow integers wrap around in the end.
Term Combined(const SourceNode& node, std::string_view name) {
  Term x = node.Needed(0);
  const DataType type = x.type();
  for (int i = 1; i < node.input_count(); ++i) x = spelling::Combine(name, x, node.Needed(i));
  return x.As(type);
}

// `op` takes the two operands, and `mode` too if there is one.
void Divide(SourceNode& node, std::string_view op, std::string_view mode = "") {
  const Term given = node.Needed(0),
             x = given.As(ByteSize(given.type()) < 4 ? DataType::kInt32 : given.type());
  const Ref y = node.Needed(1).As(x.type()).ref();
  node.Out(
      x.With(mode.empty()
                 ? node.g().Call(op, {{"self", x.ref()}, {"other", y}}, x.type(), CommonShape(node))
                 : node.g().Call(op, {{"self", x.ref()}, {"other", y}, {"rounding_mode", mode}},
                                 x.type(), CommonShape(node)))
          .As(given.type()));
}

void TranslateDiv(SourceNode& node) {
  IsFloat(node.Needed(0).type()) ? node.Out(Combined(node, "div.Tensor"))
                                 : Divide(node, "aten.div.Tensor_mode", "trunc");
}

// For the functions that integers have too.
void ExactFunction(SourceNode& node, std::string_view name) {
  const Term x = node.Needed(0);
  node.Out(x.Apply(name).As(x.type()));
}

void Compare(SourceNode& node, std::string_view op) {
  node.Out(node.g().Call(op, {{"self", node.In(0)}, {"other", node.In(1)}}, DataType::kBool,
                         CommonShape(node)));
}

void TranslateWhere(SourceNode& node) {
  const Ref condition = node.In(0), x = node.In(1);
  node.Out(node.g().Call("aten.where.self",
                         {{"condition", condition}, {"self", x}, {"other", node.In(2)}},
                         node.g().type(x), CommonShape(node)));
}

void TranslatePow(SourceNode& node) {
  if (!node.IsKnown(1) || NumElements(node.ShapeOf(1)) != 1 ||
      CommonShape(node) != node.ShapeOf(0) || !IsFloat(node.Needed(0).type())) {
    const Term base = node.Needed(0),
               power = base.With(node.g().Call(
                   "aten.pow.Tensor_Tensor",
                   {{"self", base.Real().ref()}, {"exponent", node.Needed(1).Real().ref()}},
                   DataType::kFloat32, CommonShape(node)));
    return node.Out(IsFloat(base.type()) ? power : power.Apply("round").As(base.type()));
  }
  double exponent = node.Scalar(1);
  // A quantized 2 is off by a rounding, and a negative base has no such power.
  if (std::abs(exponent - std::round(exponent)) < 1e-6) exponent = std::round(exponent);
  exponent == 2 ? Function(node, "square")
                : Function(node, "aten.pow.Tensor_Scalar", {"exponent", exponent});
}

void TranslateHardSigmoid(SourceNode& node) {
  GraphWriter& g = node.g();
  const double alpha = node.Real("alpha", 0.2), beta = node.Real("beta", 0.5);
  if (std::abs(6 * alpha - 1) < 1e-6 && beta == 0.5) return Function(node, "hardsigmoid");
  const Ref x = Real(node), scaled = Binary(g, "mul.Tensor", x, g.Scalar(alpha));
  node.Out(Clamp(g, Binary(g, "add.Tensor", scaled, g.Scalar(beta)), {0, 1}));
}

void TranslateSoftsign(SourceNode& node) {
  GraphWriter& g = node.g();
  const Ref x = Real(node), size = Unary(g, "abs", x);
  node.Out(Binary(g, "div.Tensor", x, Binary(g, "add.Tensor", size, g.Scalar(1))));
}

void TranslateClip(SourceNode& node) {
  Term x = node.Needed(0);
  const DataType type = x.type();
  // The bounds of an 8-bit tensor are stored values.
  const Affine stored = node.inputs[0].stored.value_or(Affine{DataType::kFloat32});
  const auto bound = [&](int index, double if_open) {
    return node.IsKnown(index) ? (node.Scalar(index) - stored.zero_point) * stored.scale : if_open;
  };
  const bool has_known_top = !node.Has(1) || node.IsKnown(1);
  if (!has_known_top) x = spelling::Max(x, node.Needed(1));
  x = x.Clamped(bound(1, -ir::kInfinity), bound(2, ir::kInfinity));
  node.Out((node.Has(2) && !node.IsKnown(2) ? spelling::Min(x, node.Needed(2)) : x).As(type));
}

Dims ReducedAxes(const SourceNode& node) {
  const Dims axes = node.Ints("axes", 1);
  return axes.empty() && node.Int("noop_with_empty_axes", 0) == 0
             ? IdentityPermutation(Rank(node.ShapeOf(0)))
             : axes;
}

// Drops the axes that were reduced, unless they are to stay.
Term AsAsked(const SourceNode& node, const Term& reduced) {
  Shape out = reduced.shape();
  for (const int64_t axis : node.Int("keepdims", 1) != 0 ? Dims() : ReducedAxes(node))
    out[reduced.Axis(axis)] = -1;
  out.erase(std::ranges::remove(out, -1).begin(), out.end());
  return reduced.Viewed(out);
}

Ref Reduced(const SourceNode& node, std::string_view name, Ref given) {
  const Term x(node.g(), given);
  if (IsFloat(x.type()))
    return Reduce(node.g(), name, given, ReducedAxes(node), node.Int("keepdims", 1) != 0);
  return AsAsked(node, x.Reduced(name, ReducedAxes(node))).As(x.type()).ref();
}

void TranslateProduct(SourceNode& node) {
  const Term given = node.Needed(0);
  Term x = given;
  for (const int64_t axis : ReducedAxes(node)) x = spelling::ProductAlong(x, axis);
  node.Out(AsAsked(node, x).As(given.type()));
}

void TranslateLogSumExp(SourceNode& node) {
  const Term x = node.Needed(0), top = x.Reduced("amax.default", ReducedAxes(node));
  node.Out(AsAsked(node, (x - top).Apply("exp").Sum(ReducedAxes(node)).Apply("log") + top));
}

void TranslateIsInf(SourceNode& node) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Term x = node.Needed(0).Clamped(node.Int("detect_negative", 1) != 0 ? -ir::kInfinity : 0,
                                        node.Int("detect_positive", 1) != 0 ? ir::kInfinity : 0);
  node.Out(spelling::Compare("gt", x.Apply("abs"), kLargest));
}

void TranslateEinsum(SourceNode& node) {
  std::vector<Term> operands;
  operands.reserve(node.input_count());
  for (int i = 0; i < node.input_count(); ++i) operands.push_back(node.Needed(i));
  const Term y = spelling::Einsum(node.Text("equation", ""), operands);
  node.Out(y.As(operands[0].type()));
}

void TranslatePrelu(SourceNode& node) {
  const Shape slopes = node.ShapeOf(1);
  if (node.IsKnown(1) && (slopes.empty() || std::ranges::max(slopes) == NumElements(slopes)))
    return node.Out(Prelu(node.g(), Real(node), node.Known(1)));
  const Term x = node.Needed(0), below = x.Clamped(-ir::kInfinity, 0) * node.Needed(1);
  node.Out(x.Clamped(0, ir::kInfinity) + below);
}

Ref SumOfSquares(const SourceNode& node) {
  return Reduced(node, "sum.dim_IntList", Unary(node.g(), "square", Real(node)));
}

void TranslateLpNormalization(SourceNode& node) {
  GraphWriter& g = node.g();
  const Ref x = Real(node);
  const bool is_l1 = node.Int("p", 2) == 1;
  Ref norm = Reduce(g, "sum.dim_IntList", Unary(g, is_l1 ? "abs" : "square", x),
                    {node.Int("axis", -1)}, /*keeps_axes=*/true);
  // Zeros stay zeros.
  norm = Clamp(g, is_l1 ? norm : Unary(g, "sqrt", norm), {1e-30, 1e30});
  node.Out(Binary(g, "div.Tensor", x, norm));
}

void TranslateArgExtreme(SourceNode& node) {
  Term x = node.Needed(0);
  if (Is8Bit(x.type()))
    x = x.With(node.g().Dequantize(x.ref(), node.inputs[0].stored.value_or(Affine{x.type()})));
  const int axis = x.Axis(node.Int("axis", 0));
  const int64_t length = x.size(axis);
  const bool takes_last = node.Int("select_last_index", 0) != 0;
  Term index = (takes_last ? x.Sliced(axis, length - 1, length, -1) : x)
                   .IndexOfExtreme(axis, node.Is("ArgMax"));
  if (takes_last) index = static_cast<double>(length - 1) - index;
  Shape out = index.shape();
  if (node.Int("keepdims", 1) == 0) out.erase(out.begin() + axis);
  node.Out(index.Viewed(out));
  node.outputs.back().is_index = true;
}

void TranslateFloatSoftmax(SourceNode& node) {
  GraphWriter& g = node.g();
  const Shape in = node.ShapeOf(0);
  const bool is_flattened = node.Attribute(kFirstAxis) != nullptr;
  const int axis = RequireAxis(node.Int(is_flattened ? kFirstAxis : "axis", -1), Rank(in));
  Shape rows = in;
  if (is_flattened) {
    rows.resize(axis);
    rows.push_back(Product(in, axis, Rank(in)));
  }
  node.Out(Reshape(
      g,
      Softmax(g, Reshape(g, node.In(0), rows), axis,
              node.Is("LogSoftmax") ? "aten._log_softmax.default" : "aten._softmax.default"),
      in));
}

void TranslateCumSum(SourceNode& node) {
  const Dims axes = node.Ints(1);
  Require(axes.size() == 1, "it needs one axis");
  const Term x = node.Needed(0);
  const int axis = x.Axis(axes[0]);
  const auto oriented = [&](const Term& y) {
    return node.Int("reverse", 0) != 0 ? y.Sliced(axis, x.size(axis) - 1, x.size(axis), -1) : y;
  };
  const Term sums = oriented(x.With(node.g().Call(
      "aten.cumsum.default", {{"self", oriented(x.Real()).ref()}, {"dim", int64_t{axis}}},
      DataType::kFloat32, x.shape())));
  node.Out((node.Int("exclusive", 0) != 0 ? sums - x : sums).As(x.type()));
}

void Cast(SourceNode& node, DataType type) {
  GraphWriter& g = node.g();
  const Ref x = node.In(0);
  if (IsFloat(type)) type = DataType::kFloat32;
  if (type == g.type(x)) return node.outputs.push_back(node.inputs[0]);
  if (IsFloat(type) && Is8Bit(g.type(x))) return node.Out(g.Dequantize(x, {g.type(x)}));
  node.Out(g.Call("aten._to_copy.default", {{"self", x}, {"dtype", type}}, type, g.shape(x)));
}

constexpr Translator kArithmeticOperators[] = {
    {"Add Sum", [](SourceNode& n) { n.Out(Combined(n, "add.Tensor")); }},
    {"Sub", [](SourceNode& n) { n.Out(Combined(n, "sub.Tensor")); }},
    {"Mul", [](SourceNode& n) { n.Out(Combined(n, "mul.Tensor")); }},
    {"Div", TranslateDiv},
    {"Mod",
     [](SourceNode& n) {
       Divide(n, n.Int("fmod", 0) != 0 ? "aten.fmod.Tensor" : "aten.remainder.Tensor");
     }},
    {"Mean", [](SourceNode& n) { n.Out(Combined(n, "add.Tensor") * (1.0 / n.input_count())); }},
    {"Xor",
     [](SourceNode& n) {
       const Term x = n.Needed(0).Real();
       n.Out(spelling::Compare("ne", x, n.Needed(1)));
     }},
    {"IsInf", TranslateIsInf},
    {"Einsum", TranslateEinsum},
    {"Asinh", [](SourceNode& n) { Function(n, "asinh"); }},
    {"Atanh", [](SourceNode& n) { Function(n, "atanh"); }},
    {"Swish",
     [](SourceNode& n) {
       const Term x = n.Needed(0);
       n.Out(x * spelling::Scaled(x, n.Real("alpha", 1)).Apply("sigmoid"));
     }},
    {"ThresholdedRelu",
     [](SourceNode& n) {
       n.Out(n.g().Call("aten.threshold.default",
                        {{"self", Real(n)}, {"threshold", n.Real("alpha", 1)}, {"value", 0.0}},
                        DataType::kFloat32, n.ShapeOf(0)));
     }},
    {"ReduceProd", TranslateProduct},
    {"ReduceL1",
     [](SourceNode& n) { n.Out(Reduced(n, "sum.dim_IntList", n.Needed(0).Apply("abs").ref())); }},
    {"ReduceLogSum",
     [](SourceNode& n) { n.Out(Unary(n.g(), "log", Reduced(n, "sum.dim_IntList", Real(n)))); }},
    {"ReduceLogSumExp", TranslateLogSumExp},
    {"Max", [](SourceNode& n) { n.Out(Combined(n, "maximum.default")); }},
    {"Min", [](SourceNode& n) { n.Out(Combined(n, "minimum.default")); }},
    {"Pow", TranslatePow},
    {"Relu", [](SourceNode& n) { n.Out(Clamp(n.g(), n.In(0), {0, ir::kInfinity})); }},
    {"Clip", TranslateClip},
    {"LeakyRelu", [](SourceNode& n) { n.Out(LeakyRelu(n.g(), Real(n), n.Real("alpha", 0.01))); }},
    {"PRelu", TranslatePrelu},
    {"HardSigmoid", TranslateHardSigmoid},
    {"HardSwish", [](SourceNode& n) { Function(n, "hardswish"); }},
    {"Sigmoid", [](SourceNode& n) { Function(n, "sigmoid"); }},
    {"Tanh", [](SourceNode& n) { Function(n, "tanh"); }},
    {"Softplus", [](SourceNode& n) { Function(n, "softplus"); }},
    {"Mish", [](SourceNode& n) { Function(n, "mish"); }},
    {"Elu", [](SourceNode& n) { Function(n, "aten.elu.default", {"alpha", n.Real("alpha", 1)}); }},
    {"Gelu",
     [](SourceNode& n) {
       Function(n, "aten.gelu.default",
                {"approximate",
                 std::string_view(n.Text("approximate", "") == "tanh" ? "tanh" : "none")});
     }},
    {"Selu",
     [](SourceNode& n) {
       n.Out(n.g().Call("aten.elu.default",
                        {{"self", Real(n)},
                         {"alpha", n.Real("alpha", 1.67326324)},
                         {"scale", n.Real("gamma", 1.05070099)}},
                        DataType::kFloat32, n.ShapeOf(0)));
     }},
    {"Celu",
     [](SourceNode& n) {
       n.Out(n.g().Call("aten.elu.default",
                        {{"self", Real(n)},
                         {"alpha", n.Real("alpha", 1)},
                         {"input_scale", 1 / n.Real("alpha", 1)}},
                        DataType::kFloat32, n.ShapeOf(0)));
     }},
    {"Softsign", TranslateSoftsign},
    {"Neg", [](SourceNode& n) { ExactFunction(n, "neg"); }},
    {"Abs", [](SourceNode& n) { ExactFunction(n, "abs"); }},
    {"Exp", [](SourceNode& n) { Function(n, "exp"); }},
    {"Log", [](SourceNode& n) { Function(n, "log"); }},
    {"Sqrt", [](SourceNode& n) { Function(n, "sqrt"); }},
    {"Reciprocal", [](SourceNode& n) { Function(n, "reciprocal"); }},
    {"Erf", [](SourceNode& n) { Function(n, "erf"); }},
    {"Sin", [](SourceNode& n) { Function(n, "sin"); }},
    {"Cos", [](SourceNode& n) { Function(n, "cos"); }},
    {"Tan", [](SourceNode& n) { Function(n, "tan"); }},
    {"Asin", [](SourceNode& n) { Function(n, "asin"); }},
    {"Acos", [](SourceNode& n) { Function(n, "acos"); }},
    {"Atan", [](SourceNode& n) { Function(n, "atan"); }},
    {"Sinh", [](SourceNode& n) { Function(n, "sinh"); }},
    {"Cosh", [](SourceNode& n) { Function(n, "cosh"); }},
    {"Sign", [](SourceNode& n) { ExactFunction(n, "sign"); }},
    {"Floor", [](SourceNode& n) { Function(n, "floor"); }},
    {"Ceil", [](SourceNode& n) { Function(n, "ceil"); }},
    {"Round", [](SourceNode& n) { Function(n, "round"); }},
    {"Softmax LogSoftmax", TranslateFloatSoftmax},
    {"IsNaN",
     [](SourceNode& n) {
       n.inputs = {{.node = Real(n)}, {.node = Real(n)}};
       Compare(n, "aten.ne.Tensor");
     }},
    {"ReduceMean", [](SourceNode& n) { n.Out(Reduced(n, "mean.dim", n.In(0))); }},
    {"ReduceSum", [](SourceNode& n) { n.Out(Reduced(n, "sum.dim_IntList", n.In(0))); }},
    {"ReduceMax", [](SourceNode& n) { n.Out(Reduced(n, "amax.default", n.In(0))); }},
    {"ReduceMin", [](SourceNode& n) { n.Out(Reduced(n, "amin.default", n.In(0))); }},
    {"ReduceSumSquare", [](SourceNode& n) { n.Out(SumOfSquares(n)); }},
    {"ReduceL2", [](SourceNode& n) { n.Out(Unary(n.g(), "sqrt", SumOfSquares(n))); }},
    {"LpNormalization", TranslateLpNormalization},
    {"ArgMax ArgMin", TranslateArgExtreme},
    {"CumSum", TranslateCumSum},
    {"Equal", [](SourceNode& n) { Compare(n, "aten.eq.Tensor"); }},
    {"Less", [](SourceNode& n) { Compare(n, "aten.lt.Tensor"); }},
    {"LessOrEqual", [](SourceNode& n) { Compare(n, "aten.le.Tensor"); }},
    {"Greater", [](SourceNode& n) { Compare(n, "aten.gt.Tensor"); }},
    {"GreaterOrEqual", [](SourceNode& n) { Compare(n, "aten.ge.Tensor"); }},
    {"And", [](SourceNode& n) { Compare(n, "aten.logical_and.default"); }},
    {"Or", [](SourceNode& n) { Compare(n, "aten.logical_or.default"); }},
    {"Not", [](SourceNode& n) { n.Out(Unary(n.g(), "logical_not", n.In(0))); }},
    {"Where", TranslateWhere},
    {"Cast", [](SourceNode& n) { Cast(n, DataTypeOf(n.Int("to", 0))); }},
    {"CastLike", [](SourceNode& n) { Cast(n, n.g().type(n.In(1))); }},
};

}  // namespace

std::span<const Translator> ArithmeticOperators() { return kArithmeticOperators; }

}  // namespace nforge::core::onnx

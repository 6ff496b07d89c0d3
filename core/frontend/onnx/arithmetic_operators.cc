#include <cmath>

#include "core/frontend/onnx/old_opsets.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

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

Ref Combined(const SourceNode& node, std::string_view name) {
  const DataType type = node.g().type(node.In(0));
  const bool is_integer = type == DataType::kInt32 || type == DataType::kInt64;
  if (is_integer && node.Is("Div"))
    return node.g().Call(
        "aten.div.Tensor_mode",
        {{"self", node.In(0)}, {"other", node.In(1)}, {"rounding_mode", std::string_view("trunc")}},
        type, CommonShape(node));
  Ref x = is_integer ? node.In(0) : Real(node);
  for (int i = 1; i < node.input_count(); ++i) x = Binary(node.g(), name, x, node.In(i));
  return x;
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
  Require(CommonShape(node) == node.ShapeOf(0), "its exponent has more axes than its base");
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
  node.Out(Clamp(node.g(), node.In(0),
                 {node.Has(1) ? node.Scalar(1) : -ir::kInfinity,
                  node.Has(2) ? node.Scalar(2) : ir::kInfinity}));
}

Ref Reduced(const SourceNode& node, std::string_view name, Ref x) {
  Dims axes = node.Ints("axes", 1);
  if (axes.empty() && node.Int("noop_with_empty_axes", 0) == 0)
    axes = IdentityPermutation(node.g().rank(x));
  return Reduce(node.g(), name, x, axes, node.Int("keepdims", 1) != 0);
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
  Require(node.Int("select_last_index", 0) == 0, "it selects the last index");
  Shape out = node.ShapeOf(0);
  const int axis = RequireAxis(node.Int("axis", 0), Rank(out));
  const bool keeps_axis = node.Int("keepdims", 1) != 0;
  out[axis] = 1;
  if (!keeps_axis) out.erase(out.begin() + axis);
  node.Out(node.g().Call(node.Is("ArgMax") ? "aten.argmax.default" : "aten.argmin.default",
                         {{"self", Real(node)}, {"dim", int64_t{axis}}, {"keepdim", keeps_axis}},
                         DataType::kInt64, out));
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
  Require(axes.size() == 1 && node.Int("exclusive", 0) == 0 && node.Int("reverse", 0) == 0,
          "it is exclusive or reversed");
  Function(node, "aten.cumsum.default",
           {"dim", int64_t{RequireAxis(axes[0], Rank(node.ShapeOf(0)))}});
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
    {"Div", [](SourceNode& n) { n.Out(Combined(n, "div.Tensor")); }},
    {"Max", [](SourceNode& n) { n.Out(Combined(n, "maximum.default")); }},
    {"Min", [](SourceNode& n) { n.Out(Combined(n, "minimum.default")); }},
    {"Pow", TranslatePow},
    {"Relu", [](SourceNode& n) { n.Out(Clamp(n.g(), n.In(0), {0, ir::kInfinity})); }},
    {"Clip", TranslateClip},
    {"LeakyRelu", [](SourceNode& n) { n.Out(LeakyRelu(n.g(), Real(n), n.Real("alpha", 0.01))); }},
    {"PRelu", [](SourceNode& n) { n.Out(Prelu(n.g(), Real(n), n.Known(1))); }},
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
    {"Neg", [](SourceNode& n) { Function(n, "neg"); }},
    {"Abs", [](SourceNode& n) { Function(n, "abs"); }},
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
    {"Sign", [](SourceNode& n) { Function(n, "sign"); }},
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

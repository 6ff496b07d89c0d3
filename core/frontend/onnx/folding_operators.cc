#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/frontend/onnx/source_node.h"

namespace nforge::core::onnx {
namespace {

using ir::Constant;

// The real values of an input, broadcast to `shape`.
std::vector<double> Spread(const Constant& x, const Shape& shape) {
  return x.Reshaped(PadToRank(x.shape(), Rank(shape))).Expanded(shape).Reals();
}

void Map(SourceNode& node, double (*function)(double)) {
  std::vector<double> values = node.Known(0).Reals();
  std::ranges::transform(values, values.begin(), function);
  node.Out(MakeConstant(RealType(node.Known(0)), node.ShapeOf(0), values));
}

void Combine(SourceNode& node, absl::FunctionRef<double(double, double)> function,
             bool compares = false) {
  const Shape shape = CommonShape(node);
  std::vector<double> values = Spread(node.Known(0), shape);
  for (int i = 1; i < node.input_count(); ++i)
    std::ranges::transform(values, Spread(node.Known(i), shape), values.begin(), function);
  node.Out(MakeConstant(compares ? DataType::kBool : RealType(node.Known(0)), shape, values));
}

template <typename Comparison>
void Compare(SourceNode& node) {
  Combine(
      node, [](double a, double b) { return Comparison()(a, b) ? 1.0 : 0.0; }, /*compares=*/true);
}

void FoldMod(SourceNode& node) {
  const bool as_in_c = node.Int("fmod", 0) != 0;
  Combine(node, [as_in_c](double a, double b) {
    return as_in_c ? std::fmod(a, b) : a - b * std::floor(a / b);
  });
}

void FoldWhere(SourceNode& node) {
  const Shape shape = CommonShape(node);
  const std::vector<double> condition = Spread(node.Known(0), shape),
                            other = Spread(node.Known(2), shape);
  std::vector<double> values = Spread(node.Known(1), shape);
  for (size_t i = 0; i < values.size(); ++i) values[i] = condition[i] != 0 ? values[i] : other[i];
  node.Out(MakeConstant(RealType(node.Known(1)), shape, values));
}

Constant Taken(const Constant& x, int axis, const Dims& indices) {
  Shape out = x.shape();
  const int64_t length = std::exchange(out[axis], std::ssize(indices)),
                run = Product(out, axis + 1, Rank(out));
  CostLimit::Use(NumElements(CheckedShape(out)), sizeof(double));
  const std::vector<double> all = x.Reals();
  std::vector<double> values;
  for (int64_t row = 0; NumElements(out) > 0 && row < Product(out, 0, axis); ++row) {
    for (const int64_t index : indices) {
      Require(index >= -length && index < length, "the index ", index, " is outside an axis of ",
              length);
      const auto first = all.begin() + (row * length + (index < 0 ? index + length : index)) * run;
      values.insert(values.end(), first, first + run);
    }
  }
  const Constant taken = MakeConstant(RealType(x), out, values);
  return x.int8_quant() ? taken.Quantized(x.int8_quant().value_or(ir::Quant{})) : taken;
}

void FoldGather(SourceNode& node) {
  Shape out = node.ShapeOf(0);
  const int axis = RequireAxis(node.Int("axis", 0), Rank(out));
  const Shape indices = node.ShapeOf(1);
  out.insert(out.erase(out.begin() + axis), indices.begin(), indices.end());
  node.Out(Taken(node.Known(0), axis, node.Ints(1)).Reshaped(CheckedShape(out)));
}

void FoldSlice(SourceNode& node) {
  Constant x = node.Known(0);
  for (const auto& [axis, start, count, step] : SlicedAxes(node)) {
    if (step > 0 && count > 0 && NumElements(x.shape()) > 0) {
      x = x.Sliced(axis, start, count, step);
      continue;
    }
    CostLimit::Use(count, sizeof(int64_t));
    Dims indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = start + i * step;
    x = Taken(x, axis, indices);
  }
  node.Out(x);
}

void FoldConcat(SourceNode& node) {
  Shape out = node.ShapeOf(0);
  const int axis = RequireAxis(node.Int("axis", 0), Rank(out));
  out[axis] = 0;
  std::vector<std::vector<double>> parts;
  for (int i = 0; i < node.input_count(); ++i) {
    Shape shape = node.ShapeOf(i);
    Require(Rank(shape) == Rank(out), "its tensors differ in rank");
    out[axis] = shape[axis] += out[axis];
    Require(shape == out, "its tensors do not fit together");
    CostLimit::Use(NumElements(CheckedShape(out)), sizeof(double));
    parts.push_back(node.Known(i).Reals());
  }
  const int64_t rows = NumElements(out) > 0 ? Product(out, 0, axis) : 0;
  std::vector<double> values;
  for (int64_t row = 0; row < rows; ++row) {
    for (const std::vector<double>& part : parts) {
      const int64_t run = std::ssize(part) / rows;
      values.insert(values.end(), part.begin() + row * run, part.begin() + (row + 1) * run);
    }
  }
  node.Out(MakeConstant(RealType(node.Known(0)), out, values));
}

void FoldExpand(SourceNode& node) {
  const std::optional<Shape> out = Broadcast(node.ShapeOf(0), CheckedShape(node.Ints(1)));
  if (!out) Refuse("its tensor cannot be broadcast to its shape");
  node.Out(
      node.Known(0).Reshaped(PadToRank(node.ShapeOf(0), Rank(*out))).Expanded(CheckedShape(*out)));
}

void FoldConstantOfShape(SourceNode& node) {
  const AttributeProto* given = node.Attribute("value");
  const Constant value = given != nullptr ? ConstantOf(given->t()) : Constant::Scalar(0);
  Require(NumElements(value.shape()) == 1, "its value is not one number");
  const Shape shape = node.Ints(0);
  node.Out(value.Reshaped(Shape(CheckedShape(shape).size(), 1)).Expanded(shape));
}

void FoldConstant(SourceNode& node) {
  if (const AttributeProto* tensor = node.Attribute("value"))
    return node.Out(ConstantOf(tensor->t()));
  const auto out = [&node](DataType type, const auto& values, bool is_list) {
    const std::vector<double> reals(values.begin(), values.end());
    node.Out(MakeConstant(type, is_list ? Shape{std::ssize(reals)} : Shape{}, reals));
  };
  if (const AttributeProto* a = node.Attribute("value_int"))
    return out(DataType::kInt64, std::array{a->i()}, false);
  if (const AttributeProto* a = node.Attribute("value_ints"))
    return out(DataType::kInt64, a->ints(), true);
  if (const AttributeProto* a = node.Attribute("value_float"))
    return out(DataType::kFloat32, std::array{a->f()}, false);
  if (const AttributeProto* a = node.Attribute("value_floats"))
    return out(DataType::kFloat32, a->floats(), true);
  Refuse("its value is no tensor of numbers");
}

void FoldRange(SourceNode& node) {
  const double start = node.Scalar(0), step = node.Scalar(2);
  const double count = std::max(std::ceil((node.Scalar(1) - start) / step), 0.0);
  Require(count <= INT32_MAX, "it has no end");
  CostLimit::Use(static_cast<int64_t>(count), sizeof(double));
  std::vector<double> values(static_cast<size_t>(count));
  for (size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  node.Out(MakeConstant(RealType(node.Known(0)), {std::ssize(values)}, values));
}

void FoldTrilu(SourceNode& node) {
  const Shape shape = node.ShapeOf(0);
  Require(Rank(shape) >= 2, "its input is no matrix");
  const double diagonal = node.Has(1) ? node.Scalar(1) : 0,
               side = node.Int("upper", 1) != 0 ? 1 : -1;
  std::vector<double> values = node.Known(0).Reals();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t above = i % shape.back() - i / shape.back() % shape[Rank(shape) - 2];
    if (side * (static_cast<double>(above) - diagonal) < 0) values[i] = 0;
  }
  node.Out(MakeConstant(RealType(node.Known(0)), shape, values));
}

void FoldProduct(SourceNode& node) {
  Require(Rank(node.ShapeOf(0)) == 1, "it multiplies more than a list of sizes");
  const std::vector<double> values = node.Known(0).Reals();
  node.Out(MakeConstant(
      RealType(node.Known(0)), node.Int("keepdims", 1) != 0 ? Shape{1} : Shape{},
      std::array{std::accumulate(values.begin(), values.end(), 1.0, std::multiplies())}));
}

void FoldCast(SourceNode& node, DataType type) {
  if (type == RealType(node.Known(0))) return node.Out(node.Known(0));
  node.Out(MakeConstant(type, node.ShapeOf(0), node.Known(0).Reals()));
}

constexpr Translator kFoldingOperators[] = {
    {"Constant", FoldConstant},
    {"ConstantOfShape", FoldConstantOfShape},
    {"Range", FoldRange},
    {"Reshape Flatten Squeeze Unsqueeze",
     [](SourceNode& n) { n.Out(n.Known(0).Reshaped(ViewedShape(n))); }},
    {"Transpose", [](SourceNode& n) { n.Out(n.Known(0).Transposed(TransposedOrder(n))); }},
    {"Gather", FoldGather},
    {"Slice", FoldSlice},
    {"Concat", FoldConcat},
    {"Expand", FoldExpand},
    {"Trilu", FoldTrilu},
    {"Where", FoldWhere},
    {"ReduceProd", FoldProduct},
    {"Cast", [](SourceNode& n) { FoldCast(n, DataTypeOf(n.Int("to", 0))); }},
    {"CastLike", [](SourceNode& n) { FoldCast(n, RealType(n.Known(1))); }},
    {"Add Sum", [](SourceNode& n) { Combine(n, std::plus()); }},
    {"Sub", [](SourceNode& n) { Combine(n, std::minus()); }},
    {"Mul", [](SourceNode& n) { Combine(n, std::multiplies()); }},
    {"Div", [](SourceNode& n) { Combine(n, std::divides()); }},
    {"Mod", FoldMod},
    {"Pow", [](SourceNode& n) { Combine(n, [](double a, double b) { return std::pow(a, b); }); }},
    {"Max", [](SourceNode& n) { Combine(n, [](double a, double b) { return std::max(a, b); }); }},
    {"Min", [](SourceNode& n) { Combine(n, [](double a, double b) { return std::min(a, b); }); }},
    {"Equal", Compare<std::equal_to<>>},
    {"Less", Compare<std::less<>>},
    {"LessOrEqual", Compare<std::less_equal<>>},
    {"Greater", Compare<std::greater<>>},
    {"GreaterOrEqual", Compare<std::greater_equal<>>},
    {"And", Compare<std::logical_and<>>},
    {"Or", Compare<std::logical_or<>>},
    {"Not", [](SourceNode& n) { Map(n, [](double x) { return 1 - x; }); }},
    {"Neg", [](SourceNode& n) { Map(n, [](double x) { return -x; }); }},
    {"Reciprocal", [](SourceNode& n) { Map(n, [](double x) { return 1 / x; }); }},
    {"Abs", [](SourceNode& n) { Map(n, [](double x) { return std::abs(x); }); }},
    {"Sqrt", [](SourceNode& n) { Map(n, [](double x) { return std::sqrt(x); }); }},
    {"Floor", [](SourceNode& n) { Map(n, [](double x) { return std::floor(x); }); }},
    {"Ceil", [](SourceNode& n) { Map(n, [](double x) { return std::ceil(x); }); }},
    {"Sin", [](SourceNode& n) { Map(n, [](double x) { return std::sin(x); }); }},
    {"Cos", [](SourceNode& n) { Map(n, [](double x) { return std::cos(x); }); }},
};

}  // namespace

std::span<const Translator> FoldingOperators() { return kFoldingOperators; }

}  // namespace nforge::core::onnx

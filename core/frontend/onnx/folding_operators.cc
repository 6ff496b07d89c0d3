#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/evaluate/fold.h"
#include "core/frontend/onnx/source_node.h"

namespace nforge::core::onnx {
namespace {

using ir::Constant;

using enum litert::Builtin;
using litert::Builtin;
using OptionsTable = litert::Document::OptionsTable;

// The evaluator computes on float32, int64 and booleans.
DataType WorkingType(DataType type) {
  if (IsFloat(type)) return DataType::kFloat32;
  return type == DataType::kBool ? type : DataType::kInt64;
}

Constant Converted(const Constant& x, DataType type) {
  return x.type() == type && x.quantization() == nullptr ? x
                                                         : MakeConstant(type, x.shape(), x.Reals());
}

// `type` is that of the result.
Constant Computed(Builtin code, const std::vector<Constant>& operands, DataType type,
                  OptionsTable options = {}) {
  return Converted(evaluate::Compute(code, operands, WorkingType(type), std::move(options)), type);
}

Constant Working(const SourceNode& node, int index) {
  return Converted(node.Known(index), WorkingType(RealType(node.Known(index))));
}

// Applies a float function, or folds all inputs from the left.
template <Builtin kCode>
void FoldAs(SourceNode& node) {
  constexpr Builtin kGivingMasks[] = {EQUAL,         LESS,        LESS_EQUAL, GREATER,
                                      GREATER_EQUAL, LOGICAL_AND, LOGICAL_OR};
  const DataType own = RealType(node.Known(0)),
                 type = kCode == POW ? DataType::kFloat32 : WorkingType(own);
  const bool gives_mask = std::ranges::count(kGivingMasks, kCode) > 0;
  Constant x = Converted(node.Known(0), type);
  for (int i = 1; i < node.input_count(); ++i)
    x = evaluate::Compute(kCode, {Converted(x, type), Converted(node.Known(i), type)},
                          gives_mask ? DataType::kBool : type);
  node.Out(Converted(x, gives_mask ? DataType::kBool : own));
}

template <Builtin kCode>
void FoldFunction(SourceNode& node) {
  node.Out(
      Converted(Computed(kCode, {Converted(node.Known(0), DataType::kFloat32)}, DataType::kFloat32),
                RealType(node.Known(0))));
}

// `number` and the first input.
void FoldWithNumber(SourceNode& node, double number, Builtin code) {
  const Constant x = Working(node, 0);
  node.Out(
      Computed(code, {MakeConstant(x.type(), {}, std::array{number}), x}, RealType(node.Known(0))));
}

Constant Magnitudes(const Constant& x) {
  return Computed(MAXIMUM,
                  {x, Computed(SUB, {MakeConstant(x.type(), {}, std::array{0.0}), x}, x.type())},
                  x.type());
}

// As in C, the rest has the sign of the dividend.
void FoldMod(SourceNode& node) {
  if (node.Int("fmod", 0) == 0) return FoldAs<FLOOR_MOD>(node);
  const Constant x = Working(node, 0);
  const Constant rest =
      Computed(FLOOR_MOD, {Magnitudes(x), Magnitudes(Working(node, 1))}, x.type());
  const Constant signs = Computed(SIGN, {Converted(x, DataType::kFloat32)}, DataType::kFloat32);
  node.Out(Computed(MUL, {rest, Converted(signs, x.type())}, RealType(node.Known(0))));
}

Constant Taken(const Constant& x, int axis, const Dims& given) {
  std::vector<int64_t> indices(given.begin(), given.end());
  for (int64_t& index : indices) index += index < 0 ? x.shape()[axis] : 0;
  const bool keeps_bytes = x.int8_quant().has_value();
  const Constant table = keeps_bytes ? x : Converted(x, WorkingType(RealType(x)));
  const Constant taken = evaluate::Compute(
      GATHER,
      {table, Constant::FromValues<int64_t>(DataType::kInt64, {std::ssize(indices)}, indices)},
      table.type(),
      OptionsTable::Make(litert::Options::Gather, litert::CreateGatherOptions, axis, 0));
  return keeps_bytes ? taken.WithQuant(x.int8_quant().value_or(ir::Quant{}))
                     : Converted(taken, RealType(x));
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

void FoldSplit(SourceNode& node) {
  const int axis = RequireAxis(node.Int("axis", 0), Rank(node.ShapeOf(0)));
  int64_t start = 0;
  for (const int64_t size : SplitSizes(node, node.ShapeOf(0)[axis])) {
    Require(size > 0 && size <= node.ShapeOf(0)[axis] - start,
            "a part is empty, or outside its tensor");
    node.Out(node.Known(0).Sliced(axis, std::exchange(start, start + size), size, 1));
  }
}

void FoldTile(SourceNode& node) {
  const Dims repeats = node.Ints(1);
  Constant x = node.Known(0);
  Require(repeats.size() == x.shape().size(), "it needs one number of repeats for each axis");
  for (int axis = 0; axis < Rank(repeats); ++axis) {
    const Shape in = x.shape(), around = {Product(in, 0, axis), 1, Product(in, axis, Rank(in))};
    x = x.Reshaped(around)
            .Expanded(CheckedShape(spelling::With(around, 1, repeats[axis])))
            .Reshaped(spelling::With(in, axis, in[axis] * repeats[axis]));
  }
  node.Out(x);
}

void FoldConcat(SourceNode& node) {
  std::vector<Constant> parts;
  parts.reserve(node.input_count());
  for (int i = 0; i < node.input_count(); ++i)
    parts.push_back(Converted(node.Known(i), WorkingType(RealType(node.Known(0)))));
  node.Out(Computed(
      CONCATENATION, parts, RealType(node.Known(0)),
      OptionsTable::Make(litert::Options::Concatenation, litert::CreateConcatenationOptions,
                         RequireAxis(node.Int("axis", 0), Rank(node.ShapeOf(0))),
                         litert::Activation::NONE)));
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

Constant Steps(DataType type, double start, double step, const Shape& shape) {
  CostLimit::Use(NumElements(shape), sizeof(double));
  std::vector<double> values(NumElements(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  return MakeConstant(type, shape, values);
}

void FoldRange(SourceNode& node) {
  const double start = node.Scalar(0), step = node.Scalar(2);
  const double count = std::max(std::ceil((node.Scalar(1) - start) / step), 0.0);
  Require(count <= INT32_MAX, "it has no end");
  node.Out(Steps(RealType(node.Known(0)), start, step, {static_cast<int64_t>(count)}));
}

void FoldTrilu(SourceNode& node) {
  const Constant x = Working(node, 0);
  Require(Rank(x.shape()) >= 2, "its input is no matrix");
  const Constant kept = Computed(
      node.Int("upper", 1) != 0 ? GREATER_EQUAL : LESS_EQUAL,
      {Steps(DataType::kInt64, 0, 1, {x.shape().back()}),
       Steps(DataType::kInt64, node.Has(1) ? node.Scalar(1) : 0, 1, {x.shape().end()[-2], 1})},
      DataType::kBool);
  node.Out(Computed(SELECT_V2, {kept, x, Steps(x.type(), 0, 0, {})}, RealType(node.Known(0))));
}

// Of a list of sizes. A larger tensor's is left to the graph.
template <Builtin kCode>
void FoldReduction(SourceNode& node) {
  const Shape in = node.ShapeOf(0);
  if (Rank(in) != 1 || in[0] < 1 || in[0] > 64 || node.Int("noop_with_empty_axes", 0) != 0)
    return TranslateAs(node.op_type(), node);
  const Constant sizes = Working(node, 0);
  Constant result = sizes.Sliced(0, 0, 1, 1);
  for (int64_t i = 1; i < in[0]; ++i)
    result = Computed(kCode, {result, sizes.Sliced(0, i, 1, 1)}, sizes.type());
  node.Out(Converted(result, RealType(node.Known(0)))
               .Reshaped(node.Int("keepdims", 1) != 0 ? Shape{1} : Shape{}));
}

void FoldCast(SourceNode& node, DataType type) {
  node.Out(type == RealType(node.Known(0))
               ? node.Known(0)
               : MakeConstant(type, node.ShapeOf(0), node.Known(0).Reals()));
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
    {"Split", FoldSplit},
    {"Tile", FoldTile},
    {"Concat", FoldConcat},
    {"Expand", FoldExpand},
    {"Trilu", FoldTrilu},
    {"Where",
     [](SourceNode& n) {
       n.Out(Computed(SELECT_V2, {n.Known(0), Working(n, 1), Working(n, 2)}, RealType(n.Known(1))));
     }},
    {"ReduceProd", FoldReduction<MUL>},
    {"ReduceSum", FoldReduction<ADD>},
    {"ReduceMax", FoldReduction<MAXIMUM>},
    {"ReduceMin", FoldReduction<MINIMUM>},
    {"Cast", [](SourceNode& n) { FoldCast(n, DataTypeOf(n.Int("to", 0))); }},
    {"CastLike", [](SourceNode& n) { FoldCast(n, RealType(n.Known(1))); }},
    {"Add Sum", FoldAs<ADD>},
    {"Sub", FoldAs<SUB>},
    {"Mul", FoldAs<MUL>},
    {"Div", FoldAs<DIV>},
    {"Mod", FoldMod},
    {"Pow", FoldAs<POW>},
    {"Max", FoldAs<MAXIMUM>},
    {"Min", FoldAs<MINIMUM>},
    {"Equal", FoldAs<EQUAL>},
    {"Less", FoldAs<LESS>},
    {"LessOrEqual", FoldAs<LESS_EQUAL>},
    {"Greater", FoldAs<GREATER>},
    {"GreaterOrEqual", FoldAs<GREATER_EQUAL>},
    {"And", FoldAs<LOGICAL_AND>},
    {"Or", FoldAs<LOGICAL_OR>},
    {"Not", [](SourceNode& n) { n.Out(Computed(LOGICAL_NOT, {n.Known(0)}, DataType::kBool)); }},
    {"Neg", [](SourceNode& n) { FoldWithNumber(n, 0, SUB); }},
    {"Reciprocal", [](SourceNode& n) { FoldWithNumber(n, 1, DIV); }},
    {"Abs",
     [](SourceNode& n) { n.Out(Converted(Magnitudes(Working(n, 0)), RealType(n.Known(0)))); }},
    {"Sqrt", FoldFunction<SQRT>},
    {"Floor", FoldFunction<FLOOR>},
    {"Ceil", FoldFunction<CEIL>},
    {"Round", FoldFunction<ROUND>},
    {"Exp", FoldFunction<EXP>},
    {"Log", FoldFunction<LOG>},
    {"Sin", FoldFunction<SIN>},
    {"Cos", FoldFunction<COS>},
};

}  // namespace

std::span<const Translator> FoldingOperators() { return kFoldingOperators; }

}  // namespace nforge::core::onnx

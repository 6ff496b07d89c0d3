#include <algorithm>

#include "core/base/text.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

Shape ReshapedShape(const SourceNode& node, const Shape& in) {
  Shape out = node.Ints(1);
  for (int axis = 0; axis < std::min(Rank(in), Rank(out)); ++axis) {
    if (out[axis] == 0 && node.Int("allowzero", 0) == 0) out[axis] = in[axis];
  }
  if (auto* const open = std::ranges::find(out, -1); open != out.end()) {
    *open = 1;
    *open = NumElements(in) / std::max<int64_t>(NumElements(CheckedShape(out)), 1);
  }
  return out;
}

Shape SqueezedShape(const SourceNode& node, const Shape& in) {
  Dims axes = node.Ints(1);
  for (int64_t& axis : axes) axis = RequireAxis(axis, Rank(in));
  Shape out;
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (axes.empty() ? in[axis] != 1 : std::ranges::count(axes, axis) == 0) out.push_back(in[axis]);
  }
  return out;
}

Shape UnsqueezedShape(const SourceNode& node, Shape shape) {
  Dims axes = node.Ints(1);
  Require(axes.size() <= 16, "it adds ", axes.size(), " axes");
  for (int64_t& axis : axes) axis = RequireAxis(axis, Rank(shape) + Rank(axes));
  std::ranges::sort(axes);
  Require(std::ranges::adjacent_find(axes) == axes.end(), "it names an axis twice");
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return shape;
}

Shape FlattenedShape(const SourceNode& node, const Shape& in) {
  const int64_t given = node.Int("axis", 1);
  const int axis = given == Rank(in) ? Rank(in) : RequireAxis(given, Rank(in));
  return {Product(in, 0, axis), Product(in, axis, Rank(in))};
}

void TranslateSlice(SourceNode& node) {
  Ref x = node.In(0);
  for (const auto& [axis, start, count, step] : SlicedAxes(node))
    x = Slice(node.g(), x, axis, start, count, step);
  node.Out(x);
}

void TranslateSplit(SourceNode& node) {
  const Shape in = node.ShapeOf(0);
  const int axis = RequireAxis(node.Int("axis", 0), Rank(in));
  const Dims sizes = SplitSizes(node, in[axis]);
  Dims filled = sizes;
  filled.erase(std::ranges::remove(filled, 0).begin(), filled.end());
  const std::vector<Ref> parts = Split(node.g(), node.In(0), axis, filled);
  auto part = parts.begin();
  for (const int64_t size : sizes)
    size != 0 ? node.Out(*part++)
              : node.Out(MakeConstant(node.g().type(parts[0]), spelling::With(in, axis, 0), {}));
}

void TranslateConcat(SourceNode& node) {
  std::vector<Ref> parts;
  for (int i = 0; i < node.input_count(); ++i) {
    if (NumElements(node.ShapeOf(i)) > 0) parts.push_back(node.In(i));
  }
  node.Out(Concat(node.g(), parts, static_cast<int>(node.Int("axis", 0))));
}

void TranslateGather(SourceNode& node) {
  GraphWriter& g = node.g();
  Shape out = node.ShapeOf(0);
  const int axis = RequireAxis(node.Int("axis", 0), Rank(out));
  const Shape indices = node.ShapeOf(1);
  if (node.IsKnown(1)) return node.Out(Gather(g, node.In(0), axis, node.Ints(1), indices));
  // An embedding table stays in 8 bits.
  const std::optional<ir::Quant> quant =
      node.IsKnown(0) ? node.Known(0).Signed().int8_quant() : std::nullopt;
  const Ref table = quant ? g.Constant(node.Known(0).Signed().WithoutQuantization()) : node.In(0);
  Shape flat = out;
  flat[axis] = NumElements(indices);
  Ref index = Reshape(g, node.In(1), {flat[axis]});
  if (!node.inputs[1].is_index) index = spelling::FromStart({{g, index}}, out[axis]).term.ref();
  Ref rows = g.Move("aten.index_select.default", table,
                    {{"self", table}, {"dim", int64_t{axis}}, {"index", index}}, flat);
  if (quant) rows = g.Dequantize(rows, {DataType::kInt8, quant->scale, quant->zero_point});
  out.insert(out.erase(out.begin() + axis), indices.begin(), indices.end());
  node.Out(Reshape(g, rows, out));
}

void TranslateGatherElements(SourceNode& node) {
  const spelling::Term table = node.Needed(0), given = node.Needed(1);
  const int64_t axis = node.Int("axis", 0);
  node.Out(table.Gathered(
      axis, node.inputs[1].is_index ? given : spelling::FromStart({given}, table.size(axis)).term));
}

void TranslatePad(SourceNode& node) {
  const int rank = Rank(node.ShapeOf(0));
  const Dims amounts = node.Ints(1), axes = node.Has(3) ? node.Ints(3) : IdentityPermutation(rank);
  Require(amounts.size() == 2 * axes.size(), "it needs two amounts for each axis");
  Dims before(rank), after(rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[RequireAxis(axes[i], rank)] = amounts[i];
    after[RequireAxis(axes[i], rank)] = amounts[axes.size() + i];
  }
  double value = node.Has(2) && NumElements(node.ShapeOf(2)) > 0 ? node.Scalar(2) : 0;
  if (const std::optional<Affine> stored = node.inputs[0].stored)
    value = (value - stored->zero_point) * stored->scale;
  constexpr std::pair<std::string_view, std::string_view> kModes[] = {{"constant", "constant"},
                                                                      {"reflect", "reflect"},
                                                                      {"edge", "replicate"},
                                                                      {"wrap", "circular"}};
  for (const auto& [name, mode] : kModes) {
    if (name == node.Text("mode", "constant"))
      return node.Out(Pad(node.g(), node.In(0), before, after, mode, value));
  }
  Refuse("its mode is ", Quoted(node.Text("mode", "")));
}

void TranslateExpand(SourceNode& node) {
  const std::optional<Shape> out = Broadcast(node.ShapeOf(0), CheckedShape(node.Ints(1)));
  if (!out) Refuse("its tensor cannot be broadcast to its shape");
  node.Out(Expand(node.g(), node.In(0), *out));
}

void TranslateDepthAndSpace(SourceNode& node) {
  GraphWriter& g = node.g();
  const Shape in = node.ShapeOf(0);
  const int64_t b = node.Int("blocksize", 0);
  Require(Rank(in) == 4 && b > 0 && b <= 4096,
          "its input is no image, or its block size is out of range");
  const Ref x = node.In(0);
  const int64_t n = in[0], c = in[1], h = in[2], w = in[3];
  const bool has_channels_inside = node.Text("mode", "DCR") == "DCR";
  if (node.Is("SpaceToDepth"))
    return node.Out(
        Shuffle(g, x, {n, c, h / b, b, w / b, b},
                has_channels_inside ? Permutation{0, 3, 5, 1, 2, 4} : Permutation{0, 1, 3, 5, 2, 4},
                {n, c * b * b, h / b, w / b}));
  const Shape out = {n, c / b / b, h * b, w * b};
  node.Out(has_channels_inside ? Shuffle(g, x, {n, b, b, out[1], h, w}, {0, 3, 4, 1, 5, 2}, out)
                               : Shuffle(g, x, {n, out[1], b, b, h, w}, {0, 1, 4, 2, 5, 3}, out));
}

constexpr Translator kMovingOperators[] = {
    {"Reshape Flatten Squeeze Unsqueeze",
     [](SourceNode& n) { n.Out(Reshape(n.g(), n.In(0), ViewedShape(n))); }},
    {"Transpose", [](SourceNode& n) { n.Out(Transpose(n.g(), n.In(0), TransposedOrder(n))); }},
    {"Slice", TranslateSlice},
    {"Split", TranslateSplit},
    {"Concat", TranslateConcat},
    {"Gather", TranslateGather},
    {"GatherElements", TranslateGatherElements},
    {"Pad", TranslatePad},
    {"Expand", TranslateExpand},
    {"Tile", [](SourceNode& n) { n.Out(Tile(n.g(), n.In(0), n.Ints(1))); }},
    {"DepthToSpace SpaceToDepth", TranslateDepthAndSpace},
    {"Resize", TranslateResize},
};

}  // namespace

Shape ViewedShape(const SourceNode& node) {
  const Shape in = node.ShapeOf(0);
  const Shape out = node.Is("Reshape")   ? ReshapedShape(node, in)
                    : node.Is("Flatten") ? FlattenedShape(node, in)
                    : node.Is("Squeeze") ? SqueezedShape(node, in)
                                         : UnsqueezedShape(node, in);
  if (NumElements(CheckedShape(out)) != NumElements(in))
    Refuse("it views ", ToString(in), " as ", ToString(out));
  return out;
}

Dims SplitSizes(const SourceNode& node, int64_t length) {
  if (!node.Ints(1).empty()) return node.Ints(1);
  Dims sizes(node.output_count(), CeilDiv(length, node.output_count()));
  sizes.back() = length - sizes[0] * (node.output_count() - 1);
  return sizes;
}

Permutation TransposedOrder(const SourceNode& node) {
  const int rank = Rank(node.ShapeOf(0));
  Permutation order = node.Ints("perm");
  if (order.empty()) {
    order = IdentityPermutation(rank);
    std::ranges::reverse(order);
  }
  Require(Rank(order) == rank && IsPermutation(order), "its order is not one of ", rank, " axes");
  return order;
}

std::vector<SlicedAxis> SlicedAxes(const SourceNode& node) {
  Shape shape = node.ShapeOf(0);
  const Dims starts = node.Ints(1), ends = node.Ints(2);
  Require(starts.size() <= shape.size(), "it has more bounds than axes");
  const Dims axes = node.Has(3) ? node.Ints(3) : IdentityPermutation(Rank(starts));
  const Dims steps = node.Has(4) ? node.Ints(4) : Dims(starts.size(), 1);
  Require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its lists differ in length");
  std::vector<SlicedAxis> sliced;
  for (size_t i = 0; i < starts.size(); ++i) {
    const int axis = RequireAxis(axes[i], Rank(shape));
    const Span span = Span::Of(starts[i], ends[i], steps[i], shape[axis]);
    sliced.push_back({axis, span.start, span.count, span.count > 1 ? steps[i] : 1});
    shape[axis] = span.count;
  }
  return sliced;
}

std::span<const Translator> MovingOperators() { return kMovingOperators; }

}  // namespace nforge::core::onnx

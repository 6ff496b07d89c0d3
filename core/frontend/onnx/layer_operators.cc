#include <algorithm>

#include "core/frontend/onnx/source_node.h"
#include "core/frontend/spelling/windows.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

using spelling::Term;

Dims Spatial(const Shape& shape) {
  Require(Rank(shape) > 2, "a tensor of ", Rank(shape), " axes is no image or sequence");
  return {shape.begin() + 2, shape.end()};
}

// With the explicit padding only.
Window ReadWindow(const SourceNode& node, const Dims& size) {
  Window window = Window::Of(size, node.Ints("strides"), node.Ints("dilations"));
  const Dims pads = node.Ints("pads");
  if (pads.empty() || node.Text("auto_pad", "NOTSET") != "NOTSET") return window;
  Require(pads.size() == 2 * size.size() && std::ranges::min(pads) >= 0,
          "its padding does not fit its window");
  window.before.assign(pads.begin(), pads.begin() + Rank(size));
  window.after.assign(pads.begin() + Rank(size), pads.end());
  return window;
}

Window PaddedWindow(const SourceNode& node, const Dims& size) {
  Window window = ReadWindow(node, size);
  const std::string_view padding = node.Text("auto_pad", "");
  if (padding.starts_with("SAME")) window.PadAsSame(node.ShapeOf(0), padding == "SAME_UPPER");
  return window;
}

Ref Optional(const SourceNode& node, int index) { return node.Has(index) ? node.In(index) : Ref(); }

void TranslateConv(SourceNode& node) {
  const Term x = node.Needed(0), weights = x.With(node.Weights(1, 0)), bias = node.Optional(2);
  node.Out((node.g().IsStatic(weights.ref()) ? spelling::Convolved : spelling::Correlated)(
      x, weights, bias, PaddedWindow(node, Spatial(node.ShapeOf(1))), node.Int("group", 1)));
}

void TranslateConvTranspose(SourceNode& node) {
  const Dims in = Spatial(node.ShapeOf(0)), extra = node.Ints("output_padding");
  Window window = ReadWindow(node, Spatial(node.ShapeOf(1)));
  Dims wanted = node.Ints("output_shape");
  if (wanted.size() == in.size() + 2) wanted = Spatial(wanted);
  Require(in.size() == window.size.size() && (extra.empty() || extra.size() == in.size()) &&
              (wanted.empty() || wanted.size() == in.size()),
          "its attributes do not fit its input");
  const std::string_view padding = node.Text("auto_pad", "");
  for (int i = 0; i < Rank(in); ++i) {
    const int64_t added = extra.empty() ? 0 : extra[i];
    if (!wanted.empty() || padding.starts_with("SAME")) {
      const int64_t total = (in[i] - 1) * window.stride[i] + window.extent(i) + added -
                            (wanted.empty() ? in[i] * window.stride[i] : wanted[i]);
      window.before[i] =
          std::max<int64_t>(padding == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
      window.after[i] = total - window.before[i];
    }
    window.after[i] -= added;
  }
  const Ref x = node.In(0), weights = node.Weights(1, 1), bias = Optional(node, 2);
  node.Out(ConvolveTransposed(node.g(), x, weights, bias, window, node.Int("group", 1)));
}

Ref Scaled(GraphWriter& g, Ref x, double factor) {
  return factor == 1 ? x : Binary(g, "mul.Tensor", x, g.Scalar(factor));
}

Ref Multiply(const SourceNode& node, Ref x, bool is_transposed, Ref bias) {
  GraphWriter& g = node.g();
  if (!node.IsKnown(1) || Rank(node.ShapeOf(1)) != 2) {
    const Ref product = MatMul(g, x, is_transposed ? MoveAxis(g, node.In(1), 0, 1) : node.In(1));
    return bias ? Binary(g, "add.Tensor", product, bias) : product;
  }
  const ir::Constant weights = is_transposed ? node.Known(1) : node.Known(1).Transposed({1, 0});
  return Linear(g, x, node.Weights(weights, 0, node.inputs[1].name), bias);
}

void TranslateGemm(SourceNode& node) {
  GraphWriter& g = node.g();
  Require(Rank(node.ShapeOf(0)) == 2 && Rank(node.ShapeOf(1)) == 2, "its operands are no matrices");
  const double alpha = node.Real("alpha", 1), beta = node.Real("beta", 1);
  const bool is_transposed = node.Int("transB", 0) != 0;
  const Ref x = node.Int("transA", 0) != 0 ? MoveAxis(g, node.In(0), 0, 1) : node.In(0);
  const Shape row = {1, node.ShapeOf(1)[is_transposed ? 0 : 1]};
  const bool is_bias =
      node.IsKnown(2) && alpha == 1 && beta == 1 && PadToRank(node.ShapeOf(2), 2) == row;
  const Ref y = Scaled(g, Multiply(node, x, is_transposed, is_bias ? node.In(2) : Ref()), alpha);
  node.Out(is_bias || !node.Has(2) || beta == 0
               ? y
               : Binary(g, "add.Tensor", y, Scaled(g, node.In(2), beta)));
}

void TranslatePool(SourceNode& node, Pooling kind) {
  const Term x = node.Needed(0);
  const Window window = PaddedWindow(node, node.Ints("kernel_shape"));
  const bool ceil_mode = node.Int("ceil_mode", 0) != 0;
  Require(NumElements(window.dilation) == 1 || !node.Text("auto_pad", "").starts_with("SAME"),
          "ONNX Runtime pads a dilated pool otherwise than ONNX specifies. Give it explicit pads");
  bool is_plain = Rank(window.size) < 3 && NumElements(window.dilation) == 1;
  for (int i = 0; kind == Pooling::kAverageWithoutPadding && i < Rank(window.size); ++i)
    is_plain &= std::max(window.before[i], window.stride[i] == 1 ? window.after[i] : 0) <=
                window.size[i] / 2;
  node.Out(is_plain ? x.With(Pool(node.g(), kind, x.ref(), window, ceil_mode))
                    : spelling::PoolByAxis(x, kind, window, ceil_mode));
  if (node.output_count() < 2) return;
  Term indices = spelling::IndicesOfMaxima(x, window, ceil_mode);
  if (node.Int("storage_order", 0) != 0) {
    // Each place's number when the spatial axes are reversed.
    Shape image = Spatial(x.shape());
    std::ranges::reverse(image);
    Permutation order = IdentityPermutation(Rank(image));
    std::ranges::reverse(order);
    const Term numbers =
        x.With(Transpose(node.g(), x.Counting(DataType::kInt64, image).ref(), order));
    indices = numbers.Viewed({numbers.count()}).Picked(0, indices).Viewed(indices.shape());
  }
  const Term planes =
      x.Counting(DataType::kInt64,
                 spelling::With(spelling::With(Shape(x.rank(), 1), 0, x.size(0)), 1, x.size(1)));
  node.Out(indices + planes * static_cast<double>(Product(x.shape(), 2, x.rank())));
}

void TranslateGridSample(SourceNode& node) {
  const Term x = node.Needed(0);
  node.Out(spelling::GridSampled(x, node.Needed(1), node.Text("mode", "") == "nearest",
                                 node.Text("padding_mode", "zeros") == "zeros",
                                 node.Int("align_corners", 0) != 0));
}

void TranslateLocalResponseNorm(SourceNode& node) {
  const Term x = node.Needed(0), squares = x.Apply("square").Around(1);
  const int64_t size = node.Int("size", 1);
  Window window = Window::Of({size, 1}, {}, {});
  window.before = {(size - 1) / 2, 0};
  window.after = {size / 2, 0};
  const Term means =
      spelling::PoolByAxis(squares.Viewed({squares.size(0), 1, x.size(1), squares.size(2)}),
                           Pooling::kAverageWithPadding, window, false);
  const Term base = means.Viewed(x.shape()) * node.Real("alpha", 1e-4) + node.Real("bias", 1);
  node.Out(x * x.With(node.g().Call("aten.pow.Tensor_Scalar",
                                    {{"self", base.ref()}, {"exponent", -node.Real("beta", 0.75)}},
                                    x.type(), x.shape())));
}

void TranslateGlobalPool(SourceNode& node, std::string_view reduction) {
  node.Out(Reduce(node.g(), reduction, node.In(0),
                  Spatial(IdentityPermutation(Rank(node.ShapeOf(0)))), /*keeps_axes=*/true));
}

// One number for each channel.
Ref Channels(const SourceNode& node, int index) {
  const Shape in = node.ShapeOf(0);
  Require(Rank(in) >= 2, "its input has no channels");
  return Reshape(node.g(), node.In(index), {in[1]});
}

void TranslateBatchNorm(SourceNode& node) {
  Require(node.Int("training_mode", 0) == 0, "it is in training mode");
  node.Out(node.g().Call("aten.batch_norm.default",
                         {{"input", node.In(0)},
                          {"weight", Channels(node, 1)},
                          {"bias", Channels(node, 2)},
                          {"running_mean", Channels(node, 3)},
                          {"running_var", Channels(node, 4)},
                          {"training", false},
                          {"momentum", 0.1},
                          {"eps", node.Real("epsilon", 1e-5)}},
                         DataType::kFloat32, node.ShapeOf(0)));
}

void TranslateGroupNorm(SourceNode& node) {
  const Ref weight = Channels(node, 1);
  const int64_t channels = node.ShapeOf(0)[1], groups = node.Int("num_groups", channels);
  Require(groups > 0 && channels % groups == 0, "it has ", groups, " groups of ", channels,
          " channels");
  node.Out(node.g().Call("aten.group_norm.default",
                         {{"input", node.In(0)},
                          {"num_groups", groups},
                          {"weight", weight},
                          {"bias", Channels(node, 2)},
                          {"eps", node.Real("epsilon", 1e-5)}},
                         DataType::kFloat32, node.ShapeOf(0)));
}

void TranslateLayerNorm(SourceNode& node) {
  GraphWriter& g = node.g();
  const Shape in = node.ShapeOf(0),
              last(in.begin() + RequireAxis(node.Int("axis", -1), Rank(in)), in.end());
  const Ref x = node.In(0), weight = node.Has(1) ? Expand(g, node.In(1), last) : Ref();
  const double eps = node.Real("epsilon", 1e-5);
  if (node.Is("RMSNormalization"))
    return node.Out(
        g.Call("aten.rms_norm.default",
               {{"input", x}, {"normalized_shape", last}, {"weight", weight}, {"eps", eps}},
               DataType::kFloat32, in));
  node.Out(g.Call("aten.layer_norm.default",
                  {{"input", x},
                   {"normalized_shape", last},
                   {"weight", weight},
                   {"bias", node.Has(2) ? Expand(g, node.In(2), last) : Ref()},
                   {"eps", eps}},
                  DataType::kFloat32, in));
  if (node.output_count() == 1) return;
  const Dims all = IdentityPermutation(Rank(in)), axes(all.end() - Rank(last), all.end());
  const Term mean = Term(g, x).Reduced("mean.dim", axes);
  node.Out(mean);
  node.Out(((Term(g, x) - mean).Apply("square").Reduced("mean.dim", axes) + eps).Apply("rsqrt"));
}

constexpr Translator kLayerOperators[] = {
    {"Conv", TranslateConv},
    {"ConvTranspose", TranslateConvTranspose},
    {"Gemm", TranslateGemm},
    {"GridSample", TranslateGridSample},
    {"LRN", TranslateLocalResponseNorm},
    {"MatMul", [](SourceNode& n) { n.Out(Multiply(n, n.In(0), false, {})); }},
    {"MaxPool", [](SourceNode& n) { TranslatePool(n, Pooling::kMax); }},
    {"AveragePool",
     [](SourceNode& n) {
       TranslatePool(n, n.Int("count_include_pad", 0) != 0 ? Pooling::kAverageWithPadding
                                                           : Pooling::kAverageWithoutPadding);
     }},
    {"GlobalMaxPool", [](SourceNode& n) { TranslateGlobalPool(n, "amax.default"); }},
    {"GlobalAveragePool", [](SourceNode& n) { TranslateGlobalPool(n, "mean.dim"); }},
    {"BatchNormalization", TranslateBatchNorm},
    {"InstanceNormalization GroupNormalization", TranslateGroupNorm},
    {"LayerNormalization RMSNormalization", TranslateLayerNorm},
};

}  // namespace

std::span<const Translator> LayerOperators() { return kLayerOperators; }

}  // namespace nforge::core::onnx

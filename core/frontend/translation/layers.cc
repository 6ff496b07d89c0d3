#include "core/frontend/translation/layers.h"

#include <algorithm>
#include <cmath>

#include "core/frontend/translation/movement.h"
#include "core/ir/program.h"

namespace nforge::core {
namespace {

constexpr int64_t kMaxWindow = 1 << 15;

void RequireFloat(const GraphWriter& g, Ref x) {
  Require(g.type(x) == DataType::kFloat32, "it computes on ", Name(g.type(x)));
}

void RequireImage(const GraphWriter& g, Ref x, const Window& window) {
  RequireFloat(g, x);
  const size_t spatial = window.size.size();
  Require(spatial <= 2, "it has ", spatial, " spatial axes");
  Require(g.shape(x).size() == spatial + 2 && window.before.size() == spatial &&
              window.after.size() == spatial,
          "its window or its padding does not fit a tensor of ", g.rank(x), " axes");
  for (size_t i = 0; i < spatial; ++i)
    Require(window.before[i] >= 0 && window.after[i] > -kMaxWindow &&
                std::max(window.before[i], window.after[i]) <= INT32_MAX,
            "its padding is out of range");
}

Dims OnImage(const Dims& spatial) {
  Dims all = {0, 0};
  all.insert(all.end(), spatial.begin(), spatial.end());
  return all;
}

Shape WindowedShape(Shape shape, const Window& window, bool ceil_mode = false) {
  for (int i = 0; i < Rank(window.size); ++i) {
    const int64_t length = shape[2 + i], stride = window.stride[i];
    const int64_t room = length + window.before[i] + window.after[i] - window.extent(i) +
                         (ceil_mode ? stride - 1 : 0);
    Require(room >= 0 && length > 0, "its window is larger than its input");
    // No window starts in the trailing padding.
    shape[2 + i] =
        room / stride + (ceil_mode && room / stride * stride >= length + window.before[i] ? 0 : 1);
  }
  return shape;
}

Ref CallConvolution(GraphWriter& g, Ref x, Ref weights, Ref bias, const Window& window,
                    const Dims& padding, const Dims& extra, bool transposed, int64_t groups,
                    const Shape& out) {
  RequireFloat(g, weights);
  if (bias) bias = Reshape(g, bias, {out[1]});
  return g.Call("aten.convolution.default",
                {{"input", x},
                 {"weight", weights},
                 {"bias", bias},
                 {"stride", window.stride},
                 {"padding", padding},
                 {"dilation", window.dilation},
                 {"transposed", transposed},
                 {"output_padding", extra},
                 {"groups", groups}},
                DataType::kFloat32, out);
}

// Its padding is the same on both sides.
Ref CallPool(GraphWriter& g, Pooling kind, Ref x, const Window& window, bool ceil_mode) {
  const Shape out = WindowedShape(g.shape(x), window, ceil_mode);
  const int spatial = Rank(window.size);
  if (kind == Pooling::kMax)
    return g.Move(absl::StrCat("aten.max_pool", spatial, "d.default"), x,
                  {{"self", x},
                   {"kernel_size", window.size},
                   {"stride", window.stride},
                   {"padding", window.before},
                   {"dilation", window.dilation},
                   {"ceil_mode", ceil_mode}},
                  out);
  Require(NumElements(window.dilation) == 1, "it is a dilated average");
  return g.Call(absl::StrCat("aten.avg_pool", spatial, "d.default"),
                {{"self", x},
                 {"kernel_size", window.size},
                 {"stride", window.stride},
                 {"padding", window.before},
                 {"ceil_mode", ceil_mode},
                 {"count_include_pad", kind == Pooling::kAverageWithPadding}},
                DataType::kFloat32, out);
}

// PyTorch pads both sides alike. Ceil mode adds to the end, and at stride 1 a slice can take a
// window off the start.
Ref AverageWithUnevenPadding(GraphWriter& g, Ref x, const Window& window, const Shape& out) {
  Window even = window;
  for (int i = 0; i < Rank(window.size); ++i) {
    if (window.stride[i] == 1) even.before[i] = std::max(window.before[i], window.after[i]);
    Require(even.before[i] <= window.extent(i) / 2, "it pads by more than half its window");
  }
  even.after = even.before;
  x = CallPool(g, Pooling::kAverageWithoutPadding, x, even, /*ceil_mode=*/true);
  for (int i = 0; i < Rank(window.size); ++i)
    x = Slice(g, x, 2 + i, even.before[i] - window.before[i], out[2 + i]);
  return x;
}

// `of_input` gives the range of y from that of x's grid.
Ref WithRange(GraphWriter& g, Ref x, Ref y,
              absl::FunctionRef<ir::Interval(ir::Interval)> of_input) {
  if (const std::optional<Affine> grid = g.grid(x)) {
    const auto real = [&](int64_t stored) {
      return static_cast<double>(stored - grid->zero_point) * grid->scale;
    };
    if (Is8Bit(grid->type))
      g.set_range(y, of_input({real(MinValue(grid->type)), real(MaxValue(grid->type))}));
  }
  return y;
}

Shape ResizedShape(const GraphWriter& g, Ref x, const Dims& size) {
  RequireFloat(g, x);
  Shape out = g.shape(x);
  Require(out.size() == size.size() + 2 && std::ranges::min(size) > 0,
          "its size does not fit its input");
  std::ranges::copy(size, out.begin() + 2);
  return out;
}

}  // namespace

Window Window::Of(Dims size, Dims stride, Dims dilation) {
  const size_t spatial = size.size();
  Require(spatial >= 1 && spatial <= 3, "it has ", spatial, " spatial axes");
  for (Dims* numbers : {&size, &stride, &dilation}) {
    if (numbers->empty()) numbers->assign(spatial, 1);
    Require(numbers->size() == spatial && std::ranges::min(*numbers) > 0 &&
                std::ranges::max(*numbers) <= kMaxWindow,
            "its window, stride or dilation is out of range");
  }
  return {std::move(size), std::move(stride), std::move(dilation), Dims(spatial), Dims(spatial)};
}

void Window::PadAsSame(const Shape& image, bool odd_goes_after) {
  Require(image.size() == size.size() + 2, "its window does not fit a tensor of ", Rank(image),
          " axes");
  for (int i = 0; i < Rank(size); ++i) {
    const int64_t length = image[2 + i];
    const int64_t total =
        std::max<int64_t>((CeilDiv(length, stride[i]) - 1) * stride[i] + extent(i) - length, 0);
    before[i] = odd_goes_after ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }
}

Ref Unary(GraphWriter& g, std::string_view name, Ref x) {
  const Ref y =
      g.Call(absl::StrCat("aten.", name, ".default"), {{"self", x}}, g.type(x), g.shape(x));
  // The NPU dictates the parameters of the first two.
  if (name == "sigmoid")
    return WithRange(g, x, y, [](ir::Interval) { return ir::Interval{0, 255.0 / 256}; });
  if (name == "tanh")
    return WithRange(g, x, y, [](ir::Interval) { return ir::Interval{-1, 127.0 / 128}; });
  if (name == "hardsigmoid")
    return WithRange(g, x, y, [](ir::Interval) { return ir::Interval{0, 1}; });
  if (name != "hardswish") return y;
  return WithRange(g, x, y, [](ir::Interval in) {
    const auto hardswish = [](double value) {
      return ir::Evaluate({.kind = ir::OpKind::kHardSwish}, value);
    };
    return ir::Interval{hardswish(std::max(in.lo, -1.5)), hardswish(in.hi)};
  });
}

Ref Binary(GraphWriter& g, std::string_view name, Ref a, Ref b) {
  const std::optional<Shape> out = Broadcast(g.shape(a), g.shape(b));
  if (!out || g.type(a) != g.type(b))
    Refuse("it cannot combine ", Name(g.type(a)), ToString(g.shape(a)), " and ", Name(g.type(b)),
           ToString(g.shape(b)));
  return g.Call(absl::StrCat("aten.", name), {{"self", a}, {"other", b}}, g.type(a), *out);
}

Ref Clamp(GraphWriter& g, Ref x, ir::Interval bounds) {
  RequireFloat(g, x);
  if (bounds == ir::Interval{}) return x;
  if (bounds == ir::Interval{0, ir::kInfinity})
    return g.Move("aten.relu.default", x, {{"self", x}}, g.shape(x));
  return WithRange(
      g, x,
      g.Call("aten.hardtanh.default", {{"self", x}, {"min_val", bounds.lo}, {"max_val", bounds.hi}},
             g.type(x), g.shape(x)),
      [bounds](ir::Interval in) { return bounds.Clamp(in); });
}

Ref LeakyRelu(GraphWriter& g, Ref x, double slope) {
  return WithRange(g, x,
                   g.Call("aten.leaky_relu.default", {{"self", x}, {"negative_slope", slope}},
                          g.type(x), g.shape(x)),
                   [slope](ir::Interval in) {
                     return ir::Interval::Between(0, in.lo * slope).Union({0, in.hi});
                   });
}

Ref Prelu(GraphWriter& g, Ref x, const ir::Constant& slopes) {
  const Shape in = g.shape(x), aligned = PadToRank(slopes.shape(), Rank(in));
  const int64_t count = NumElements(aligned);
  const auto along = std::ranges::find(aligned, count);
  Require(Broadcast(in, aligned) == in && along != aligned.end() && (count == 1 || Rank(in) > 1),
          "its slopes vary along several axes");
  const int channels = std::min(Rank(in) - 1, 1),
            axis = count == 1 ? channels : static_cast<int>(along - aligned.begin());
  x = MoveAxis(g, x, axis, channels);
  x = g.Call("aten.prelu.default", {{"self", x}, {"weight", g.Constant(slopes.Reshaped({count}))}},
             g.type(x), g.shape(x));
  return MoveAxis(g, x, channels, axis);
}

Ref Softmax(GraphWriter& g, Ref x, int axis, std::string_view op) {
  RequireFloat(g, x);
  return g.Call(
      op, {{"self", x}, {"dim", int64_t{RequireAxis(axis, g.rank(x))}}, {"half_to_float", false}},
      g.type(x), g.shape(x));
}

Ref Reduce(GraphWriter& g, std::string_view name, Ref x, Dims axes, bool keeps_axes) {
  const bool is_integer = g.type(x) == DataType::kInt32 || g.type(x) == DataType::kInt64;
  if (!is_integer || name == "mean.dim") RequireFloat(g, x);
  Shape out = g.shape(x);
  for (int64_t& axis : axes) axis = RequireAxis(axis, Rank(out));
  std::ranges::sort(axes, std::greater());
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  if (axes.empty()) return x;
  for (const int64_t axis : axes) {
    out[axis] = 1;
    if (!keeps_axes) out.erase(out.begin() + axis);
  }
  return g.Call(absl::StrCat("aten.", name), {{"self", x}, {"dim", axes}, {"keepdim", keeps_axes}},
                g.type(x), out);
}

Ref Linear(GraphWriter& g, Ref x, Ref weights, Ref bias) {
  RequireFloat(g, x);
  RequireFloat(g, weights);
  Shape out = g.shape(x);
  Require(!out.empty() && g.rank(weights) == 2 && g.shape(weights)[1] == out.back(),
          "its weights do not fit its input");
  out.back() = g.shape(weights)[0];
  if (bias) bias = Reshape(g, bias, {out.back()});
  return g.Call("aten.linear.default", {{"input", x}, {"weight", weights}, {"bias", bias}},
                g.type(x), out);
}

Ref MatMul(GraphWriter& g, Ref a, Ref b) {
  RequireFloat(g, a);
  RequireFloat(g, b);
  Shape left = PadToRank(g.shape(a), 2), right = g.shape(b);
  if (Rank(right) == 1) right.push_back(1);
  std::optional<Shape> out;
  if (g.rank(a) > 0 && g.rank(b) > 0 && left.back() == right[Rank(right) - 2])
    out = Broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  if (!out) Refuse("it cannot multiply ", ToString(g.shape(a)), " and ", ToString(g.shape(b)));
  if (g.rank(a) > 1) out->push_back(left[Rank(left) - 2]);
  if (g.rank(b) > 1) out->push_back(right.back());
  return g.Call("aten.matmul.default", {{"self", a}, {"other", b}}, g.type(a), *out);
}

Ref Convolve(GraphWriter& g, Ref x, Ref weights, Ref bias, const Window& window, int64_t groups) {
  RequireImage(g, x, window);
  const Shape filter = g.shape(weights);
  Shape out = WindowedShape(g.shape(x), window);
  Require(groups > 0 && filter[0] % groups == 0 && NumElements({filter[1], groups}) == out[1],
          "its weights do not fit its input");
  out[1] = filter[0];
  const Dims none(window.size.size());
  if (window.before == window.after)
    return CallConvolution(g, x, weights, bias, window, window.before, none, false, groups, out);
  x = Pad(g, x, OnImage(window.before), OnImage(window.after));
  return CallConvolution(g, x, weights, bias, window, none, none, false, groups, out);
}

Ref ConvolveTransposed(GraphWriter& g, Ref x, Ref weights, Ref bias, const Window& window,
                       int64_t groups) {
  RequireImage(g, x, window);
  const Shape filter = g.shape(weights);
  Shape whole = g.shape(x);
  Require(groups > 0 && filter[0] % groups == 0 && filter[0] == whole[1],
          "its weights do not fit its input");
  whole[1] = NumElements({filter[1], groups});
  Dims extra(window.size.size());
  for (int i = 0; i < Rank(extra); ++i) {
    extra[i] = std::max<int64_t>(-window.after[i], 0);
    Require(extra[i] < std::max(window.stride[i], window.dilation[i]),
            "its result is too large for its stride");
    whole[2 + i] = (whole[2 + i] - 1) * window.stride[i] + window.extent(i) + extra[i];
  }
  x = CallConvolution(g, x, weights, bias, window, Dims(extra.size()), extra, true, groups, whole);
  for (int i = 0; i < Rank(extra); ++i)
    x = Slice(g, x, 2 + i, window.before[i],
              whole[2 + i] - window.before[i] - window.after[i] - extra[i]);
  return x;
}

Ref Pool(GraphWriter& g, Pooling kind, Ref x, Window window, bool ceil_mode) {
  RequireImage(g, x, window);
  bool is_plain = window.before == window.after;
  for (int i = 0; i < Rank(window.size); ++i) is_plain &= window.before[i] <= window.size[i] / 2;
  if (is_plain) return CallPool(g, kind, x, window, ceil_mode);
  const Shape out = WindowedShape(g.shape(x), window, ceil_mode);
  if (kind == Pooling::kAverageWithoutPadding) return AverageWithUnevenPadding(g, x, window, out);
  const std::optional<Affine> grid = g.grid(x);
  x = Pad(g, x, OnImage(window.before), OnImage(window.after), "constant",
          kind == Pooling::kMax ? -ir::kInfinity : 0);
  g.set_grid(x, grid);
  window.before = window.after = Dims(window.size.size());
  x = CallPool(g, kind, x, window, ceil_mode);
  for (int axis = 2; axis < Rank(out); ++axis) x = Slice(g, x, axis, 0, out[axis]);
  return x;
}

Ref ResizeNearest(GraphWriter& g, Ref x, const Dims& size) {
  const Shape out = ResizedShape(g, x, size);
  if (out == g.shape(x)) return x;
  return g.Move(absl::StrCat("aten.upsample_nearest", size.size(), "d.vec"), x,
                {{"input", x}, {"output_size", size}, {"scale_factors", Ref()}}, out);
}

Ref ResizeBilinear(GraphWriter& g, Ref x, const Dims& size, bool align_corners) {
  return g.Call("aten.upsample_bilinear2d.vec",
                {{"input", x},
                 {"output_size", size},
                 {"align_corners", align_corners},
                 {"scale_factors", Ref()}},
                g.type(x), ResizedShape(g, x, size));
}

ir::Constant SymmetricWeights(GraphWriter& g, const ir::Constant& given, int output_axis,
                              bool may_round) {
  ir::Constant weights = given.Signed();
  const ir::ChannelQuant* quant = weights.quantization();
  if (quant == nullptr || weights.type() != DataType::kInt8 || NumElements(weights.shape()) == 0 ||
      output_axis >= Rank(weights.shape()) ||
      (weights.channel_axis() >= 0 && weights.channel_axis() != output_axis) ||
      std::ranges::all_of(quant->zero_points, [](int32_t zero_point) { return zero_point == 0; }))
    return weights;
  // No channel gets a finer scale than it has, so one that fits keeps its values.
  std::vector<double> own(quant->scales.begin(), quant->scales.end());
  own.resize(weights.shape()[output_axis], own[0]);
  ir::Constant symmetric = weights.QuantizedPerChannel(output_axis, own);
  if (std::ranges::equal(symmetric.quantization()->scales, own)) return symmetric;
  if (!may_round) return weights;
  g.Warn("weights_rounded",
         "The weights have zero points, and the NPU's have none. The channels that do not fit were "
         "rounded again, to at most twice their scale. Quantize the weights symmetrically to avoid "
         "that.");
  return symmetric;
}

}  // namespace nforge::core

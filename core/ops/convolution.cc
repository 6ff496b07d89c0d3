#include <utility>

#include "core/base/cost_limit.h"
#include "core/ops/families.h"
#include "core/ops/filter.h"
#include "core/ops/image.h"
#include "core/ops/inference.h"
#include "core/ops/phases.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kSpatialRank = {"conv_3d", "A convolution must have one or two spatial axes.",
                               "Express it as 2-D convolutions, with the depth in the channels."};

constexpr Rule kGroups = {
    .code = "conv_groups",
    .sentence = "A convolution must have one group, or be depthwise.",
    .advice = "Use one group, or one for each input channel.",
    .rewrite =
        "Up to {figure} groups become one convolution each, between slices and a concatenation.",
    .figure = &Target::max_groups};

constexpr std::string_view kByPhases =
    "A plain convolution computes each phase of the stride in channels of its own, and a transpose "
    "interleaves them.";

constexpr Rule kTransposedStride = {
    .code = "transposed_stride",
    .sentence = "A transposed convolution's stride must be at most {}, and at most its kernel.",
    .advice = "Upsample, then apply a plain convolution.",
    .limit = &Target::max_transposed_stride,
    .rewrite = kByPhases};

constexpr Rule kTransposedDilation = {.code = "transposed_dilation",
                                      .sentence = "A transposed convolution must have no dilation.",
                                      .advice = "Use a larger kernel instead.",
                                      .rewrite = kByPhases};

constexpr Rule kTransposedPadding = {
    .code = "transposed_padding",
    .sentence = "A transposed convolution's padding must be less than its kernel.",
    .advice = "Use less padding, and slice the result.",
    .rewrite = "The result is sliced."};

bool IsTransposed(const Call& call) {
  return call.Has("transposed") ? call.Bool("transposed") : call.Has("output_padding");
}

int SpatialRank(const Call& call) { return Rank(call.ShapeOf("weight")) - 2; }

void InferConvolution(Inference& call) {
  call.RequireSameType({"weight", "bias"});
  const Shape& in = call.in();
  const Shape& weight = call.ShapeOf("weight");
  const int spatial = SpatialRank(call), channel_axis = Rank(in) - spatial - 1;
  if (spatial < 1 || channel_axis < 0 || channel_axis > 1 || NumElements(weight) == 0) {
    return call.Fail("weights of shape ", ToString(weight), " do not fit the input ", ToString(in));
  }
  const int64_t groups = call.Sizes("groups", 1, 1)[0];
  const bool transposed = IsTransposed(call);
  const int64_t grouped = NumElements({weight[1], groups});
  if (in[channel_axis] != (transposed ? weight[0] : grouped) || weight[0] % groups != 0) {
    return call.Fail("weights of shape ", ToString(weight), " in ", groups, " groups do not fit ",
                     in[channel_axis], " input channels");
  }
  Shape out = in;
  out[channel_axis] = transposed ? grouped : weight[0];
  if (call.Has("bias") && call.ShapeOf("bias") != Shape{out[channel_axis]}) {
    return call.Fail("the bias has shape ", ToString(call.ShapeOf("bias")), " for ",
                     out[channel_axis], " channels");
  }
  const Dims stride = call.Sizes("stride", spatial, 1, 1),
             dilation = call.Sizes("dilation", spatial, 1, 1);
  const Dims padding = call.Sizes("padding", spatial, 0),
             extra = call.Sizes("output_padding", spatial, 0);
  const std::string_view mode = call.Text("padding");
  if (!mode.empty() && mode != "valid" && (mode != "same" || NumElements(stride) != 1)) {
    return call.Fail("the padding must be 'valid', or 'same' with stride 1");
  }
  for (int i = 0; i < spatial; ++i) {
    int64_t& size = out[channel_axis + 1 + i];
    const int64_t extent = NumElements({weight[2 + i] - 1, dilation[i]}) + 1;
    if (size == 0 || extent > int64_t{1} << 60)
      return call.Fail("the kernel does not fit the input ", ToString(in));
    if (transposed) {
      if (extra[i] >= std::max(stride[i], dilation[i]))
        return call.Fail("the output padding must be less than the stride or the dilation");
      size = NumElements({size - 1, stride[i]}) - 2 * padding[i] + extent + extra[i];
    } else if (mode != "same") {
      const int64_t room = size + 2 * padding[i] - extent;
      size = room < 0 ? 0 : room / stride[i] + 1;
    }
    if (size <= 0) return call.Fail("the kernel does not fit the padded input ", ToString(in));
  }
  call.Result(out);
}

int64_t ConvolutionMacs(const Call& call) {
  const Shape& weight = call.ShapeOf("weight");
  return NumElements(
      {NumElements(IsTransposed(call) ? call.in() : call.out()), Product(weight, 1, Rank(weight))});
}

struct Convolution {
  OpKind kind = OpKind::kConv;
  ir::Window window;
  ir::Pair padding = {};
  int64_t groups = 1;  // 1 if depthwise.
  Shape out;
  // It is transposed, in a way that the NPU's operator is not.
  bool by_phases = false;
};

Convolution Describe(const Call& call) {
  const int spatial = SpatialRank(call);
  const Shape weight = AsImageShape(call.ShapeOf("weight"), spatial);
  Convolution conv = {.window = {{weight[2], weight[3]},
                                 AsPair(call.Ints("stride", spatial, 1), 1),
                                 AsPair(call.Ints("dilation", spatial, 1), 1)},
                      .padding = AsPair(call.Ints("padding", spatial), 0),
                      .groups = call.Int("groups"),
                      .out = AsImageShape(call.out(), spatial)};
  if (call.Text("padding") == "same")
    conv.padding = {(conv.window.extent(0) - 1) / 2, (conv.window.extent(1) - 1) / 2};
  if (IsTransposed(call)) {
    conv.kind = OpKind::kTransposeConv;
  } else if ((conv.groups > 1 || call.node().source_op == "DEPTHWISE_CONV_2D") && weight[1] == 1) {
    // With one channel it is a plain convolution too, but LiteRT rounds the two differently.
    conv.kind = OpKind::kDepthwiseConv;
    conv.groups = 1;
  }
  return conv;
}

void CheckLimits(Lowering& call, Convolution& conv, int64_t in_channels) {
  const auto& [size, stride, dilation, same] = conv.window;
  RequireWindowLimit(call, "kernel", size);
  RequireWindowLimit(call, "stride", stride);
  RequireWindowLimit(call, "dilation", dilation);
  const int64_t channels =
      conv.kind == OpKind::kDepthwiseConv ? conv.out[1] : in_channels / conv.groups;
  const int64_t volume = call.target().FilterVolume(size[0], size[1], channels);
  call.Require(volume <= call.target().max_filter_volume, kFilterVolume, "it is ", volume,
               ", from ", size[0], " x ", size[1], " x ", channels);
  if (call.Require(conv.groups <= call.target().max_groups, kGroups, "it has ", conv.groups,
                   " groups")) {
    call.RequireOrRewrite(conv.groups == 1, kGroups, "it has ", conv.groups, " groups");
  }
  if (conv.kind != OpKind::kTransposeConv) return;
  const int64_t limit = call.target().max_transposed_stride;
  const auto require = [&](bool holds, const Rule& rule, const auto&... actual) {
    conv.by_phases |= !holds;
    // The rewrite works on 8-bit weights.
    if (call.in_float()) call.Require(holds, rule, actual...);
    call.RequireOrRewrite(holds, rule, actual...);
  };
  require(stride[0] <= std::min(limit, size[0]) && stride[1] <= std::min(limit, size[1]),
          kTransposedStride, "the stride is ", stride[0], " x ", stride[1], " and the kernel ",
          size[0], " x ", size[1]);
  require(dilation == ir::Pair{1, 1}, kTransposedDilation, "the dilation is ", dilation[0], " x ",
          dilation[1]);
  if (conv.by_phases) {
    const ir::Pair taps = TapsOfPhase(conv.window);
    RequireWindowLimit(call, "kernel", taps);
    const int64_t widened = call.target().FilterVolume(taps[0], taps[1], channels);
    call.Require(widened <= std::max(call.target().max_filter_volume, volume), kFilterVolume,
                 "it is ", widened, " with the dilation");
  }
  call.RequireOrRewrite(conv.padding[0] < size[0] && conv.padding[1] < size[1], kTransposedPadding,
                        "the padding is ", conv.padding[0], " x ", conv.padding[1]);
}

// The NPU's transposed convolution gives the whole result, from which PyTorch's padding is then
// cut. NXP's backend never uses SAME padding for that.
Shape TransposedResult(const Convolution& conv, const Shape& in) {
  Shape whole = conv.out;
  for (const int i : {0, 1}) {
    const int64_t touched = (in[2 + i] - 1) * conv.window.stride[i] + conv.window.extent(i);
    whole[2 + i] = std::max(touched, conv.padding[i] + conv.out[2 + i]);
  }
  return whole;
}

// The weights of `window` as those of one without dilation, with zeros between them.
ir::Constant WithGapsFilled(const ir::Constant& weights, const ir::Window& window) {
  const int64_t taps = window.size[0] * window.size[1];
  const Shape shape = {weights.shape()[0], weights.shape()[1], window.extent(0), window.extent(1)};
  CostLimit::Use(NumElements(shape), sizeof(double));
  const std::vector<double> given = weights.Reals();
  std::vector<double> filled(NumElements(shape));
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    const int64_t y = i % taps / window.size[1] * window.dilation[0],
                  x = i % window.size[1] * window.dilation[1];
    filled[(i / taps * shape[2] + y) * shape[3] + x] = given[i];
  }
  return ir::Constant::FromReals(shape, filled);
}

void LowerConvolution(Lowering& call) {
  const int spatial = SpatialRank(call);
  if (!call.Require(spatial <= 2, kSpatialRank, "it has ", spatial)) return;
  ir::Builder& b = call.builder();
  Convolution conv = Describe(call);
  const bool transposed = conv.kind == OpKind::kTransposeConv;
  TensorId x = ImageOperand(call, spatial);
  const Shape in = b.shape(x);
  const ir::Window declared = conv.window;
  const bool fills_gaps = transposed && call.in_float() && declared.dilation != ir::Pair{1, 1};
  if (fills_gaps)
    conv.window = {.size = {declared.extent(0), declared.extent(1)}, .stride = declared.stride};
  CheckLimits(call, conv, in[1]);
  conv.by_phases |=
      transposed && call.may_rewrite() &&
      call.target().FindFailure(
          {conv.kind, {{in[0], in[2], in[3], in[1] / conv.groups}}, {}, conv.window}) != nullptr;
  const ir::Constant* given = CheckWeights(call, "weight", transposed ? 1 : 0);
  if (fills_gaps && given != nullptr && !call.failed())
    given = b.constant(b.program().AddConstant(WithGapsFilled(*given, declared)));
  const std::vector<double> bias = CheckBias(call, "bias", x, given, conv.out[1]);
  if (call.failed() || given == nullptr) return;

  const ir::Constant weights = given->Reshaped(AsImageShape(given->shape(), spatial));
  Shape group_out = transposed ? TransposedResult(conv, in) : conv.out;
  if (conv.by_phases) {
    for (const int i : {0, 1})
      group_out[2 + i] = CeilDiv(group_out[2 + i], conv.window.stride[i]) * conv.window.stride[i];
  }
  if (!transposed) x = PadForWindow(b, x, conv.window, conv.padding, conv.out, 0);
  const int64_t inputs = in[1] / conv.groups, outputs = conv.out[1] / conv.groups;
  group_out[1] = outputs;
  std::vector<TensorId> parts;
  for (int64_t g = 0; g < conv.groups; ++g) {
    const int64_t rows = transposed ? inputs : outputs;
    ir::Filter filter = {conv.groups > 1 ? weights.Sliced(0, g * rows, rows, 1) : weights,
                         {bias.begin() + g * outputs, bias.begin() + (g + 1) * outputs}};
    if (transposed) filter.weights = filter.weights.Transposed({1, 0, 2, 3});
    const TensorId group = b.Slice(x, 1, g * inputs, inputs);
    if (conv.by_phases) {
      parts.push_back(ConvolveByPhases(b, group, filter, conv.window, group_out));
      continue;
    }
    parts.push_back(b.Add({.kind = conv.kind,
                           .inputs = {group},
                           .window = conv.window,
                           .filter = std::make_shared<const ir::Filter>(std::move(filter))},
                          group_out));
  }
  x = b.Concat(parts, 1);
  if (b.shape(x) != conv.out) {
    x = b.Add({.kind = OpKind::kSlice,
               .inputs = {x},
               .offsets = {0, 0, conv.padding[0], conv.padding[1]}},
              conv.out);
  }
  call.Result(x);
}

}  // namespace

OperatorList ConvolutionOperators() {
  const std::vector<const Rule*> plain = {&kSpatialRank,        &kImageRank,    &kWindowSize,
                                          &kFilterVolume,       &kGroups,       &kConstantWeights,
                                          &kWeightQuantization, &kFloatWeights, &kBiasScale};
  std::vector<const Rule*> all = plain;
  all.insert(all.end(), {&kTransposedStride, &kTransposedDilation, &kTransposedPadding});
  return {
      {{"aten.convolution.default"},
       QuantizerKind::kFilter,
       "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
       "bool transposed, int[] output_padding, int groups",
       InferConvolution,
       LowerConvolution,
       all,
       Role::kImage,
       ConvolutionMacs},
      {{"aten.conv1d.default", "aten.conv2d.default"},
       QuantizerKind::kFilter,
       "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] padding=0, int[] "
       "dilation=1, int groups=1",
       InferConvolution,
       LowerConvolution,
       plain,
       Role::kImage,
       ConvolutionMacs},
      {{"aten.conv1d.padding", "aten.conv2d.padding"},
       QuantizerKind::kFilter,
       "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, str padding=valid, int[] "
       "dilation=1, int groups=1",
       InferConvolution,
       LowerConvolution,
       plain,
       Role::kImage,
       ConvolutionMacs},
      {{"aten.conv_transpose1d.default", "aten.conv_transpose2d.input"},
       QuantizerKind::kFilter,
       "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] padding=0, int[] "
       "output_padding=0, int groups=1, int[] dilation=1",
       InferConvolution,
       LowerConvolution,
       all,
       Role::kImage,
       ConvolutionMacs},
  };
}

}  // namespace nforge::core

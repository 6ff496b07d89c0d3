#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/backend/executorch/kernels/kernel.h"
#include "core/ops/image.h"

namespace nforge::core::cpu {
namespace {

// The kernels get every image with a batch and two spatial axes.
ValueId Image(KernelCall& call, std::string_view name, int spatial) {
  return call.assembler().View(call.Arg(name), AsImageShape(call.ShapeOf(name), spatial));
}

ValueId PairArg(KernelCall& call, std::string_view name, int spatial, int64_t neutral) {
  if (name == "stride" && call.Ints(name).empty() && call.Has("kernel_size")) name = "kernel_size";
  const auto [height, width] = AsPair(call.Ints(name, spatial, neutral), neutral);
  return call.assembler().Ints({height, width});
}

void Convolution(KernelCall& call) {
  Assembler& a = call.assembler();
  const int spatial = Rank(call.ShapeOf("weight")) - 2;
  if (spatial > 2) return call.Refuse("it has three spatial axes");
  ValueId x = Image(call, "input", spatial);
  if (call.Text("padding") == "same") {
    const Shape weight = AsImageShape(call.ShapeOf("weight"), spatial);
    const ir::Pair dilation = AsPair(call.Ints("dilation", spatial, 1), 1);
    const int64_t rows = (weight[2] - 1) * dilation[0], columns = (weight[3] - 1) * dilation[1];
    TensorType padded = a.TypeOf(x);
    padded.shape[2] += rows;
    padded.shape[3] += columns;
    x = a.Call(
        "constant_pad_nd.out",
        {x, a.Ints({columns / 2, columns - columns / 2, rows / 2, rows - rows / 2}), a.Int(0)},
        padded);
  }
  const bool transposed =
      call.Has("transposed") ? call.Bool("transposed") : call.Has("output_padding");
  call.Result(a.Call(
      "convolution.out",
      {x, Image(call, "weight", spatial), call.Arg("bias"), PairArg(call, "stride", spatial, 1),
       PairArg(call, "padding", spatial, 0), PairArg(call, "dilation", spatial, 1),
       a.Bool(transposed), PairArg(call, "output_padding", spatial, 0), call.Arg("groups")},
      call.Like(AsImageShape(call.out(), spatial))));
}

// The kernel always writes the indices.
void CallMaxPool(KernelCall& call, int spatial, std::vector<ValueId> arguments) {
  const Shape out = AsImageShape(call.out(), spatial);
  const std::array<TensorType, 2> types = {call.Like(out), {DataType::kInt64, out}};
  const std::vector<ValueId> results =
      call.assembler().Call("max_pool2d_with_indices.out", std::move(arguments), types);
  for (size_t i = 0; i < call.node().results.size(); ++i) call.Result(results[i]);
}

template <int kSpatial>
void MaxPool(KernelCall& call) {
  CallMaxPool(
      call, kSpatial,
      {Image(call, "self", kSpatial), PairArg(call, "kernel_size", kSpatial, 1),
       PairArg(call, "stride", kSpatial, 1), PairArg(call, "padding", kSpatial, 0),
       PairArg(call, "dilation", kSpatial, 1), call.assembler().Bool(call.Bool("ceil_mode"))});
}

void AdaptiveMaxPool(KernelCall& call) {
  Assembler& a = call.assembler();
  const Shape in = AsImageShape(call.in(), 2), out = AsImageShape(call.out(), 2);
  if (NumElements(out) == 0 || in[2] % out[2] != 0 || in[3] % out[3] != 0)
    return call.Refuse("its output size does not divide its input size");
  const ValueId window = a.Ints({in[2] / out[2], in[3] / out[3]});
  CallMaxPool(
      call, 2,
      {Image(call, "self", 2), window, window, a.Ints({0, 0}), a.Ints({1, 1}), a.Bool(false)});
}

template <int kSpatial>
void AveragePool(KernelCall& call) {
  Assembler& a = call.assembler();
  call.Result(a.Call("avg_pool2d.out",
                     {Image(call, "self", kSpatial), PairArg(call, "kernel_size", kSpatial, 1),
                      PairArg(call, "stride", kSpatial, 1), PairArg(call, "padding", kSpatial, 0),
                      a.Bool(call.Bool("ceil_mode")), a.Bool(call.Bool("count_include_pad")),
                      call.Arg("divisor_override")},
                     call.Like(AsImageShape(call.out(), kSpatial))));
}

template <int kSpatial>
void AdaptiveAveragePool(KernelCall& call) {
  const Shape out = AsImageShape(call.out(), kSpatial);
  Assembler& a = call.assembler();
  call.Result(a.Call("_adaptive_avg_pool2d.out",
                     {Image(call, "self", kSpatial), a.Ints({out[2], out[3]})}, call.Like(out)));
}

template <int kSpatial>
void Resize(KernelCall& call) {
  Assembler& a = call.assembler();
  const Shape out = AsImageShape(call.out(), kSpatial);
  std::vector<ValueId> arguments = {Image(call, "input", kSpatial), a.Ints({out[2], out[3]}),
                                    a.None()};
  if (call.Has("scale_factors")) {
    // A factor counts even where the size that it gives was rounded.
    const std::span<const Value> factors = call.Get("scale_factors").items;
    arguments[1] = a.None();
    arguments[2] = a.Reals({kSpatial == 2 ? factors[0].real : 1, factors.back().real});
  }
  if (call.Has("align_corners"))
    arguments.insert(arguments.begin() + 2, a.Bool(call.Bool("align_corners")));
  call.Result(a.Call(
      call.Has("align_corners") ? "upsample_bilinear2d.vec_out" : "upsample_nearest2d.vec_out",
      std::move(arguments), call.Like(out)));
}

}  // namespace

std::vector<Kernel> ImageKernels() {
  return {
      {"convolution.default conv1d.default conv2d.default conv1d.padding conv2d.padding "
       "conv_transpose1d.default conv_transpose2d.input",
       "", "", Convolution},
      {"max_pool2d.default max_pool2d_with_indices.default", "", "", MaxPool<2>},
      {"max_pool1d.default", "", "", MaxPool<1>},
      {"adaptive_max_pool2d.default", "", "", AdaptiveMaxPool},
      {"avg_pool2d.default", "", "", AveragePool<2>},
      {"avg_pool1d.default", "", "", AveragePool<1>},
      {"_adaptive_avg_pool2d.default adaptive_avg_pool2d.default", "", "", AdaptiveAveragePool<2>},
      {"adaptive_avg_pool1d.default", "", "", AdaptiveAveragePool<1>},
      {"upsample_nearest2d.vec upsample_bilinear2d.vec", "", "", Resize<2>},
      {"upsample_nearest1d.vec", "", "", Resize<1>},
  };
}

}  // namespace nforge::core::cpu

#include <algorithm>

#include "core/target/chips.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

// The defects are those that NXP's own tests (SDK 3.2.0) expect. Only a few failing shapes are
// public, so each test takes in all that are like the smallest of them.

bool IsLargePrelu(const LayerForm& form) {
  return form.kind == kPrelu && NumElements(form.output) >= NumElements({1, 43, 183});
}

bool BroadcastsRowToExtreme(const LayerForm& form) {
  if (form.kind != kMaximum && form.kind != kMinimum) return false;
  return std::ranges::any_of(form.inputs, [&out = form.output](const Shape& operand) {
    return operand != out && NumElements(operand) > 1 && !out.empty() &&
           operand.back() == out.back();
  });
}

bool IsFullyConnectedPerChannel(const LayerForm& form) {
  return form.kind == kFullyConnected && form.has_scale_for_each_channel;
}

bool IsPaddedAverage(const LayerForm& form) {
  return form.kind == kAveragePool && form.window.same;
}

bool IsLargeConvolution(const LayerForm& form) {
  if (form.kind != kConv && form.kind != kTransposeConv) return false;
  const Shape& in = form.inputs[0];
  const auto [height, width] = form.window.size;
  return std::max(height, width) >= 4096 ||
         NumElements({height, width, in[3]}) >= NumElements({32, 24, 80}) ||
         (form.kind == kTransposeConv && NumElements(in) >= NumElements({16, 8, 32, 64}));
}

bool IsWideTransposedConvolution(const LayerForm& form) {
  return form.kind == kTransposeConv && form.window.stride == ir::Pair{2, 2} &&
         std::ranges::min(form.window.size) >= 7;
}

constexpr Defect kDefects[] = {
    {"defect_prelu", "gives wrong PRELU results on some tensors of this size, such as (36, 409)",
     IsLargePrelu},
    {"defect_min_max",
     "fails on some MAXIMUM and MINIMUM operators that broadcast a row, such as (4,) with (4, 4)",
     BroadcastsRowToExtreme},
    {"unattested_form", "is not known to take FULLY_CONNECTED with a scale for each channel",
     IsFullyConnectedPerChannel},
    {"unattested_form", "is not known to take an average pool that leaves its padding out",
     IsPaddedAverage},
    {"defect_large_convolution", "gives wrong results for some convolutions as large as this",
     IsLargeConvolution},
    {"defect_large_convolution",
     "gives wrong results for some strided transposed convolutions with a kernel of 7 x 7",
     IsWideTransposedConvolution},
};

}  // namespace

constexpr Target kImxRt700 = {
    .name = "imxrt700",
    .family = NpuFamily::kNeutronC,
    .runs_executorch = true,
    .operators = {kConv,          kDepthwiseConv,
                  kTransposeConv, kFullyConnected,
                  kBatchMatMul,   kAdd,
                  kSub,           kMul,
                  kMaximum,       kMinimum,
                  kPrelu,         kAbs,
                  kExp,           kLog,
                  kRsqrt,         kSigmoid,
                  kTanh,          kHardSwish,
                  kLeakyRelu,     kClamp,
                  kFunction,      kRequantize,
                  kSoftmax,       kAveragePool,
                  kMaxPool,       kResizeBilinear,
                  kResizeNearest, kMean,
                  kSum,           kReduceMax,
                  kReduceMin,     kReshape,
                  kTranspose,     kSlice,
                  kConcat,        kPad,
                  kMirrorPad},
    .max_window = 4096,
    .max_filter_volume = 65535,
    .macs_per_pipe = 8,
    .max_transposed_stride = 2,
    .max_resize_scale = 8,
    .max_softmax_channels = 2040,
    .max_softmax_positions = 4096,
    .max_softmax_elements = 524288,
    .max_rank = 7,
    .max_transpose_rank = 6,
    .max_elements = (int64_t{1} << 31) - 1,
    .max_groups = 256,
    .max_window_runs = 8,
    .max_requantized_channels = 2048,
    .clock_hz = 324e6,
    .lanes = 8,
    .sram_bytes = 7680 << 10,
    .reads_flash = false,
    .fuses_pads = true,
    .defects = kDefects,
};

}  // namespace nforge::core

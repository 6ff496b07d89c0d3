#include "core/ops/families.h"
#include "core/ops/image.h"
#include "core/ops/inference.h"
#include "core/ops/irregular_pool.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::Pair;
using ir::TensorId;

constexpr Rule kCeilMode = {.code = "pool_ceil_mode",
                            .sentence = "A pool must not use ceil mode.",
                            .advice = "Pad the input instead.",
                            .rewrite = "The last windows are padded, or pooled on their own."};

constexpr Rule kDivisor = {
    .code = "pool_divisor",
    .sentence = "An average pool must divide by its window's size, padding included.",
    .advice = "Set count_include_pad=True and no divisor_override.",
    .rewrite =
        "SAME padding leaves the padding out, or the border is pooled on its own. A divisor is a "
        "multiplication."};

constexpr Rule kAdaptiveSize = {
    .code = "pool_adaptive_size",
    .sentence = "An adaptive pool's output size must divide its input size.",
    .advice = "Choose an output size that does.",
    .rewrite = "Windows of each size are pooled on their own."};

constexpr Rule kIrregularWindows = {
    .code = "pool_irregular",
    .sentence =
        "Along each axis, a pool's windows must form at most {figure} runs of one size and stride.",
    .advice = "Use windows of one size.",
    .figure = &Target::max_window_runs};

constexpr Rule kDilation = {"pool_dilation", "A max pool must have no dilation.",
                            "Use a plain window."};

constexpr Rule kIndices = {"pool_indices", "A max pool's indices must be unused.",
                           "Set return_indices=False."};

bool CheckPoolRank(Inference& call, int spatial) {
  const int rank = Rank(call.in());
  if (rank != spatial + 1 && rank != spatial + 2) {
    call.Fail("the input has rank ", rank, ", and needs ", spatial + 1, " or ", spatial + 2);
  }
  return !call.failed();
}

void AddPoolResults(Inference& call, const Shape& out, bool with_indices) {
  call.Result(out, call.TypeOf("self"));
  if (with_indices) call.Result(out, DataType::kInt64);
}

template <int kSpatial, bool kWithIndices = false>
void InferPool(Inference& call) {
  if (!CheckPoolRank(call, kSpatial)) return;
  const Dims size = call.Sizes("kernel_size", kSpatial, 1);
  const Dims stride = call.Ints("stride").empty() ? size : call.Sizes("stride", kSpatial, 1);
  const Dims padding = call.Sizes("padding", kSpatial, 0),
             dilation = call.Sizes("dilation", kSpatial, 1, 1);
  if (call.Has("divisor_override") && call.Int("divisor_override") == 0)
    return call.Fail("the divisor is 0");
  const bool ceil_mode = call.Bool("ceil_mode");
  Shape out = call.in();
  for (int i = 0; i < kSpatial; ++i) {
    int64_t& length = out[Rank(out) - kSpatial + i];
    const int64_t extent = (size[i] - 1) * dilation[i] + 1;
    if (padding[i] > extent / 2) return call.Fail("the padding is more than half the window");
    const int64_t room = length + 2 * padding[i] - extent + (ceil_mode ? stride[i] - 1 : 0);
    if (room < 0 || length == 0)
      return call.Fail("the window does not fit the input ", ToString(call.in()));
    int64_t count = room / stride[i] + 1;
    // A window may not start in the trailing padding.
    if (ceil_mode && (count - 1) * stride[i] >= length + padding[i]) --count;
    length = count;
  }
  AddPoolResults(call, out, kWithIndices);
}

template <int kSpatial, bool kWithIndices = false>
void InferAdaptivePool(Inference& call) {
  if (!CheckPoolRank(call, kSpatial)) return;
  Shape out = call.in();
  std::ranges::copy(call.Sizes("output_size", kSpatial, 0), out.end() - kSpatial);
  AddPoolResults(call, out, kWithIndices);
}

ir::Window WindowOf(const Call& call, int spatial) {
  const Pair size = AsPair(call.Ints("kernel_size", spatial), 1);
  return {size, call.Ints("stride").empty() ? size : AsPair(call.Ints("stride", spatial), 1)};
}

void RequireUnusedIndices(Lowering& call) {
  const Graph& graph = call.graph();
  if (call.node().results.size() < 2) return;
  const bool used = std::ranges::any_of(graph.users[call.id()], [&graph](NodeId user) {
    const bool picks_values = graph[user].op == "getitem" && IsFloat(graph[user].type().type);
    return !picks_values && (graph.is_output[user] || !graph.users[user].empty());
  });
  call.Require(!used, kIndices, "they are used");
}

void SetPoolResults(Lowering& call, TensorId values) {
  call.Result(values);
  if (call.node().results.size() > 1) call.SkipResult();
}

// `window` gives [begin, end) for an axis (0 or 1) and an index in the output.
void LowerByRuns(Lowering& call, OpKind kind, TensorId x, const Shape& out,
                 absl::FunctionRef<Pair(int, int64_t)> window) {
  const int64_t most = call.target().max_window_runs;
  const auto rows = FindWindowRuns(out[2], most, [&](int64_t i) { return window(0, i); });
  const auto columns = FindWindowRuns(out[3], most, [&](int64_t i) { return window(1, i); });
  if (!rows || !columns) {
    call.Require(false, kIrregularWindows, "it pools ", ToString(call.in()), " to ",
                 ToString(call.out()));
    return;
  }
  const auto widest = [](const std::vector<WindowRun>& runs) {
    int64_t most = 0;
    for (const WindowRun& run : runs) most = std::max({most, run.size, run.stride});
    return most;
  };
  if (!call.failed()) RequireWindowLimit(call, "window", {widest(*rows), widest(*columns)});
  if (!call.failed()) SetPoolResults(call, PoolByRuns(call.builder(), kind, x, *rows, *columns));
}

template <int kSpatial>
void LowerMaxPool(Lowering& call) {
  const TensorId x = ImageOperand(call, kSpatial);
  ir::Window window = WindowOf(call, kSpatial);
  const Pair dilation = AsPair(call.Ints("dilation", kSpatial, 1), 1);
  RequireUnusedIndices(call);
  RequireWindowLimit(call, "stride", window.stride);
  call.Require(dilation == Pair{1, 1}, kDilation, "the dilation is ", dilation[0], " x ",
               dilation[1]);
  call.RequireOrRewrite(!call.Bool("ceil_mode"), kCeilMode, "ceil_mode is True");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const Shape out = AsImageShape(call.out(), kSpatial);
  // NXP's backend never lets a pool pad itself.
  const TensorId padded = PadForWindow(b, x, window, AsPair(call.Ints("padding", kSpatial), 0), out,
                                       ir::kNeverSelected, /*allow_same=*/false);
  SetPoolResults(call,
                 b.Add({.kind = OpKind::kMaxPool, .inputs = {padded}, .window = window}, out));
}

template <int kSpatial>
void LowerAveragePool(Lowering& call) {
  TensorId x = ImageOperand(call, kSpatial);
  ir::Window window = WindowOf(call, kSpatial);
  Pair padding = AsPair(call.Ints("padding", kSpatial), 0);
  const bool counts_padding = call.Bool("count_include_pad") || padding == Pair{0, 0};
  RequireWindowLimit(call, "window", window.size);
  RequireWindowLimit(call, "stride", window.stride);
  call.RequireOrRewrite(!call.Bool("ceil_mode"), kCeilMode, "ceil_mode is True");
  call.RequireOrRewrite(!call.Has("divisor_override"), kDivisor, "divisor_override is ",
                        call.Int("divisor_override"));
  call.RequireOrRewrite(counts_padding, kDivisor, "count_include_pad is False");
  if (call.failed()) return;

  ir::Builder& b = call.builder();
  const Shape out = AsImageShape(call.out(), kSpatial);
  const auto pool = [&](TensorId input) {
    return b.Add({.kind = OpKind::kAveragePool, .inputs = {input}, .window = window}, out);
  };
  if (call.Has("divisor_override")) {
    const TensorId mean = pool(PadForWindow(b, x, window, padding, out, 0, /*allow_same=*/false));
    return call.Result(b.Scale(mean, static_cast<double>(window.size[0] * window.size[1]) /
                                         call.Real("divisor_override")));
  }
  if (counts_padding) {
    const Dims zeros = {0, 0, padding[0], padding[1]};
    x = b.Pad(OpKind::kPad, x, zeros, zeros);
    padding = {0, 0};
  }
  // From here on, what lies outside x does not count.
  const Shape in = b.shape(x);
  bool inside = true, same = true;
  for (const int i : {0, 1}) {
    inside &= padding[i] == 0 && (out[2 + i] - 1) * window.stride[i] + window.size[i] <= in[2 + i];
    same &= window.SameGives(i, in[2 + i], padding[i], out[2 + i]);
  }
  window.same = same && !inside;
  if (inside || same) return call.Result(pool(x));
  LowerByRuns(call, OpKind::kAveragePool, x, out, [&](int axis, int64_t i) {
    const int64_t begin = i * window.stride[axis] - padding[axis];
    return Pair{std::max<int64_t>(begin, 0), std::min(begin + window.size[axis], in[2 + axis])};
  });
}

template <OpKind kKind, int kSpatial>
void LowerAdaptivePool(Lowering& call) {
  const TensorId x = ImageOperand(call, kSpatial);
  const Shape in = call.builder().shape(x), out = AsImageShape(call.out(), kSpatial);
  RequireUnusedIndices(call);
  call.RequireOrRewrite(in[2] % out[2] == 0 && in[3] % out[3] == 0, kAdaptiveSize, "it pools ",
                        in[2], " x ", in[3], " to ", out[2], " x ", out[3]);
  LowerByRuns(call, kKind, x, out, [&](int axis, int64_t i) {
    return Pair{i * in[2 + axis] / out[2 + axis], CeilDiv((i + 1) * in[2 + axis], out[2 + axis])};
  });
}

}  // namespace

OperatorList PoolingOperators() {
  constexpr std::string_view kMax =
      "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, int[] dilation=1, bool "
      "ceil_mode=False";
  constexpr std::string_view kAdaptive = "Tensor self, int[] output_size";
  const std::vector<const Rule*> max = {&kImageRank, &kWindowSize, &kDilation, &kCeilMode,
                                        &kIndices};
  const std::vector<const Rule*> average = {&kImageRank, &kWindowSize, &kCeilMode, &kDivisor,
                                            &kIrregularWindows};
  const std::vector<const Rule*> adaptive = {&kImageRank, &kWindowSize, &kAdaptiveSize,
                                             &kIrregularWindows};
  return {
      {{"aten.max_pool2d_with_indices.default"},
       QuantizerKind::kMoves,
       kMax,
       InferPool<2, true>,
       LowerMaxPool<2>,
       max,
       Role::kImage},
      {{"aten.max_pool2d.default"},
       QuantizerKind::kMoves,
       kMax,
       InferPool<2>,
       LowerMaxPool<2>,
       max,
       Role::kImage},
      {{"aten.max_pool1d.default"},
       QuantizerKind::kMoves,
       kMax,
       InferPool<1>,
       LowerMaxPool<1>,
       max,
       Role::kImage},
      {{"aten.avg_pool2d.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, bool ceil_mode=False, "
       "bool count_include_pad=True, int? divisor_override=None",
       InferPool<2>,
       LowerAveragePool<2>,
       average,
       Role::kImage},
      {{"aten.avg_pool1d.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, bool ceil_mode=False, "
       "bool count_include_pad=True",
       InferPool<1>,
       LowerAveragePool<1>,
       average,
       Role::kImage},
      {{"aten._adaptive_avg_pool2d.default", "aten.adaptive_avg_pool2d.default"},
       QuantizerKind::kRescales,
       kAdaptive,
       InferAdaptivePool<2>,
       LowerAdaptivePool<OpKind::kAveragePool, 2>,
       adaptive,
       Role::kImage},
      {{"aten.adaptive_avg_pool1d.default"},
       QuantizerKind::kRescales,
       kAdaptive,
       InferAdaptivePool<1>,
       LowerAdaptivePool<OpKind::kAveragePool, 1>,
       adaptive,
       Role::kImage},
      {{"aten.adaptive_max_pool2d.default"},
       QuantizerKind::kMoves,
       kAdaptive,
       InferAdaptivePool<2, true>,
       LowerAdaptivePool<OpKind::kMaxPool, 2>,
       {&kImageRank, &kWindowSize, &kAdaptiveSize, &kIrregularWindows, &kIndices},
       Role::kImage},
  };
}

}  // namespace nforge::core

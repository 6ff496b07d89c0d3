#include <cmath>

#include "core/ir/mask.h"
#include "core/ops/cpu_macs.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kSoftmaxAxis = {
    .code = "softmax_axis",
    .sentence =
        "Softmax must run over the last axis in memory, which for an image is the channels.",
    .advice = "Permute the tensor first.",
    .rewrite = "The layout is chosen so that the axis is last."};

constexpr Rule kSoftmaxChannels = {
    .code = "softmax_channels",
    .sentence = "The softmax's axis must have at most {} elements.",
    .advice = "Apply softmax after the model, or leave it out if only the largest class matters.",
    .limit = &Target::max_softmax_channels,
    .rewrite =
        "Up to 16 times as many take two: one within each run of 16 elements, and one across the "
        "runs.",
    .level = RewriteLevel::kAll};
constexpr Rule kSoftmaxPositions = {
    .code = "softmax_positions",
    .sentence = "The other axes must together have at most {} elements.",
    .advice = "Split the tensor, and apply softmax to each piece.",
    .limit = &Target::max_softmax_positions,
    .rewrite = "It is split."};
constexpr Rule kSoftmaxElements = {.code = "softmax_elements",
                                   .sentence = "A softmax's tensor must have at most {} elements.",
                                   .advice = "Split the tensor, and apply softmax to each piece.",
                                   .limit = &Target::max_softmax_elements,
                                   .rewrite = "It is split."};

constexpr Rule kAttention = {
    .code = "attention",
    .sentence = "The NPU has no operator for attention.",
    .advice = "Write it with matmul and softmax.",
    .rewrite =
        "It is built from three matrix products and a softmax. The first product finds each "
        "row's largest score.",
    .level = RewriteLevel::kAll};

constexpr Rule kAttentionForm = {
    "attention_form",
    "Attention must have no dropout, a positive scale, and a key for each value. A mask must be a "
    "constant that leaves something of each row.",
    "Compile the float model with --calibration, which also takes masks that are inputs."};

constexpr Rule kConstantMask = {
    .code = "constant_mask",
    .sentence = "The NPU has no operator that fills in a value.",
    .advice = "Multiply by a mask of ones and zeros.",
    .rewrite =
        "With a constant mask it is a product and a sum. Before a softmax, the value may be -inf.",
    .level = RewriteLevel::kAll};

constexpr int64_t kRun = 16;

void InferSoftmax(Inference& call) {
  call.Axis(call.Int("dim"), Rank(call.in()));
  call.Result(call.in(), call.Bool("half_to_float") ? DataType::kFloat32 : call.Type("dtype"));
}

// Each run's share of the whole is a softmax of the logarithms of the runs' sums. That logarithm is
// the run's largest score, less the logarithm of its largest probability.
TensorId SoftmaxByRuns(ir::Builder& b, TensorId x, int axis) {
  const Shape in = b.shape(x);
  Permutation order = IdentityPermutation(Rank(in));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  const int64_t length = in[axis], rows = NumElements(in) / length, runs = CeilDiv(length, kRun);
  x = b.Pad(OpKind::kPad, b.Reshape(b.Transpose(x, order), {rows, length}), {0, 0},
            {0, runs * kRun - length}, ir::kNeverSelected);
  x = b.Reshape(x, {rows, runs, kRun});
  const TensorId within = b.Softmax(x, 2);
  const TensorId excess =
      b.Apply([](double largest) { return -std::log(std::max(largest, 1.0 / kRun)); },
              b.Reduce(OpKind::kReduceMax, within, {2}));
  const TensorId across =
      b.Softmax(b.Binary(OpKind::kAdd, b.Reduce(OpKind::kReduceMax, x, {2}), excess), 1);
  x = b.Slice(b.Reshape(b.Binary(OpKind::kMul, within, across), {rows, runs * kRun}), 1, 0, length);
  return b.Transpose(b.Reshape(x, Permute(in, order)), Inverse(order));
}

void LowerSoftmax(Lowering& call) {
  const Shape in = PadToRank(call.in(), 1);
  const int axis = WrapAxis(call.Int("dim"), Rank(in));
  const int64_t channels = in[axis], elements = NumElements(in);
  const Target& target = call.target();
  call.RequireOrRewrite(axis == (call.among_images() ? 1 : Rank(in) - 1), kSoftmaxAxis,
                        "it runs over axis ", axis, " of ", Rank(in));
  const bool is_short = channels <= target.max_softmax_channels;
  if (call.Require(channels <= kRun * target.max_softmax_channels, kSoftmaxChannels, "it has ",
                   channels))
    call.RequireOrRewrite(is_short, kSoftmaxChannels, "it has ", channels);
  call.RequireOrRewrite(elements / channels <= target.max_softmax_positions, kSoftmaxPositions,
                        "they have ", elements / channels);
  call.RequireOrRewrite(elements <= target.max_softmax_elements, kSoftmaxElements, "it has ",
                        elements);
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  call.Result(is_short ? b.Softmax(call.In(), axis) : SoftmaxByRuns(b, call.In(), axis));
}

// Its operands' shapes are checked where it is built, on either side.
void InferAttention(Inference& call) {
  if (call.node().results.size() == 1) call.Result(call.out());
}

// `operand` with the result's batch. Grouped heads are each repeated.
std::optional<TensorId> Batched(Lowering& call, std::string_view operand) {
  ir::Builder& b = call.builder();
  const int rank = Rank(call.out());
  Shape in = PadToRank(call.ShapeOf(operand), rank), full = call.out();
  if (Rank(in) != rank) return std::nullopt;
  std::copy(in.end() - 2, in.end(), full.end() - 2);
  const Shape flat = {Product(full, 0, rank - 2), in[rank - 2], in.back()};
  if (const int heads = rank - 3;
      call.Bool("enable_gqa") && heads >= 0 && full[heads] % in[heads] == 0) {
    full.insert(full.begin() + heads + 1, full[heads] / in[heads]);
    full[heads] = in[heads];
    in.insert(in.begin() + heads + 1, 1);
  }
  if (Broadcast(in, full) != full) return std::nullopt;
  return b.Reshape(b.Expand(b.Reshape(call.In(operand), in), full), flat);
}

// What is added to the scores, as [batch or 1, queries or 1, keys]. Nothing if that is unknown.
std::optional<ir::Constant> AddedMask(Lowering& call, int64_t keys) {
  Shape scores = call.out();
  scores.back() = keys;
  const int64_t queries = scores[Rank(scores) - 2];
  if (call.Bool("is_causal")) {
    CostLimit::Use(queries, keys * static_cast<int64_t>(sizeof(double)));
    std::vector<double> added(queries * keys);
    for (int64_t i = 0; i < std::ssize(added); ++i)
      added[i] = i % keys > i / keys ? -ir::kInfinity : 0;
    if (!call.Has("attn_mask")) return ir::Constant::FromReals({1, queries, keys}, added);
    return std::nullopt;
  }
  if (!call.Has("attn_mask")) return ir::Constant::Scalar(0).Reshaped({1, 1, 1});
  const ir::Constant* given = call.ConstantOf("attn_mask");
  if (given == nullptr || Broadcast(given->shape(), scores) != scores) return std::nullopt;
  const ir::Constant distinct = given->Reshaped(PadToRank(given->shape(), Rank(scores))).Compact();
  Shape shape = distinct.shape();
  if (Product(shape, 0, Rank(shape) - 2) > 1)
    std::copy(scores.begin(), scores.end() - 2, shape.begin());
  std::vector<double> added = distinct.Expanded(shape).Reals();
  if (call.graph()[call.Get("attn_mask").node()].type().type == DataType::kBool) {
    for (double& value : added) value = value != 0 ? 0 : -ir::kInfinity;
  }
  return ir::Constant::FromReals(
      {Product(shape, 0, Rank(shape) - 2), shape[Rank(shape) - 2], shape.back()}, added);
}

void LowerAttention(Lowering& call) {
  ir::Builder& b = call.builder();
  call.RequireOrRewrite(false, kAttention, "it is scaled_dot_product_attention");
  if (!call.Require(Rank(call.out()) >= 2, kAttentionForm, "its result is no matrix")) return;
  const auto queries = Batched(call, "query"), keys = Batched(call, "key"),
             values = Batched(call, "value");
  const Shape out = {Product(call.out(), 0, Rank(call.out()) - 2), call.out()[Rank(call.out()) - 2],
                     call.out().back()};
  if (!queries || !keys || !values || b.shape(*queries)[1] != out[1] ||
      b.shape(*keys) != Shape{out[0], b.shape(*values)[1], b.shape(*queries)[2]} ||
      b.shape(*values)[2] != out[2]) {
    call.Require(false, kAttentionForm, "its operands do not fit each other");
    return;
  }
  const int64_t length = b.shape(*keys)[1];
  const double scale = call.Real("scale", 1 / std::sqrt(b.shape(*keys)[2]));
  call.Require(call.Real("dropout_p") == 0, kAttentionForm, "it has dropout");
  call.Require(scale > 0 && std::isfinite(scale), kAttentionForm, "the scale is ", scale);
  call.Require(length <= call.target().max_softmax_channels, kSoftmaxChannels, "it has ", length);
  if (call.failed()) return;
  const std::optional<ir::Constant> mask = AddedMask(call, length);
  if (!mask || !ir::Mask::Of(*mask)) {
    call.Require(false, kAttentionForm, mask ? "a row is masked throughout" : "the mask varies");
    return;
  }
  call.Result(b.Add({.kind = OpKind::kAttention,
                     .inputs = {*queries, *keys, *values, b.program().AddConstant(*mask)},
                     .value = scale},
                    out));
}

void InferMaskedFill(Inference& call) {
  const std::optional<Shape> out = Broadcast(call.in(), call.ShapeOf("mask"));
  if (!out) return call.Fail("its mask does not fit its input");
  call.Result(*out, call.TypeOf("self"));
}

void LowerMaskedFill(Lowering& call) {
  const ir::Constant* mask = call.ConstantOf("mask");
  if (mask == nullptr) {
    call.Require(false, kConstantMask, "the mask is not a constant");
    return;
  }
  call.RequireOrRewrite(false, kConstantMask, "it is masked_fill");
  if (call.failed()) return;
  const ir::Constant distinct = mask->Compact();
  std::vector<double> kept = distinct.Reals(), filled = kept;
  for (size_t i = 0; i < kept.size(); ++i) {
    filled[i] = kept[i] != 0 ? call.Real("value") : 0;
    kept[i] = kept[i] != 0 ? 0 : 1;
  }
  ir::Builder& b = call.builder();
  const auto constant = [&](const std::vector<double>& values) {
    return b.program().AddConstant(ir::Constant::FromReals(distinct.shape(), values));
  };
  // Minus infinity hides whatever it is added to.
  TensorId x = b.Expand(call.In(), PadToRank(call.out(), 1));
  if (call.Real("value") != -ir::kInfinity) x = b.Binary(OpKind::kMul, x, constant(kept));
  call.Result(b.Binary(OpKind::kAdd, x, constant(filled)));
}

}  // namespace

OperatorList AttentionOperators() {
  const std::vector<const Rule*> softmax = {&kSoftmaxAxis, &kSoftmaxChannels, &kSoftmaxPositions,
                                            &kSoftmaxElements};
  return {
      {{"aten._softmax.default"},
       QuantizerKind::kProbability,
       "Tensor self, int dim, bool half_to_float",
       InferSoftmax,
       LowerSoftmax,
       softmax},
      {{"aten.softmax.int"},
       QuantizerKind::kProbability,
       "Tensor self, int dim, dtype? dtype=None",
       InferSoftmax,
       LowerSoftmax,
       softmax},
      {{"aten.scaled_dot_product_attention.default"},
       QuantizerKind::kProduct,
       "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0, bool "
       "is_causal=False, float? scale=None, bool enable_gqa=False",
       InferAttention,
       LowerAttention,
       {&kAttention, &kAttentionForm, &kSoftmaxChannels},
       Role::kCompute,
       [](const Call& call) { return MacsOfCpuOperator(call.graph(), call.id()); }},
      {{"aten.masked_fill.Scalar", "aten.masked_fill_.Scalar"},
       QuantizerKind::kNone,
       "Tensor self, Tensor mask, Scalar value",
       InferMaskedFill,
       LowerMaskedFill,
       {&kConstantMask}},
  };
}

}  // namespace nforge::core

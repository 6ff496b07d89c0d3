#include <cmath>
#include <utility>

#include "core/ir/norm.h"
#include "core/ops/families.h"
#include "core/ops/filter.h"
#include "core/ops/inference.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

constexpr Rule kBatchNorm = {.code = "batch_norm",
                             .sentence = "A batch norm must be folded into the layer before it.",
                             .advice = "Fold it before quantizing.",
                             .rewrite = "It becomes a 1 x 1 depthwise convolution."};

constexpr Rule kBatchStatistics = {"batch_statistics",
                                   "A norm must neither update statistics nor return them, and a "
                                   "batch norm must use its running ones.",
                                   "Call model.eval() before exporting."};

constexpr Rule kNorm = {
    .code = "norm",
    .sentence = "The NPU has no operator for a layer, RMS, group or instance norm.",
    .advice = "Use a batch norm.",
    .rewrite =
        "BATCH_MATMUL sums the squares, and three factors, one for each band of variances, "
        "normalize a tensor of nine bits.",
    .level = RewriteLevel::kAll};

constexpr Rule kNormSize = {
    "norm_size",
    "A norm must be over at most 131,072 elements, or 524,288 if it takes the mean off.",
    "Compile the float model with --calibration, which sums the squares in parts."};

constexpr std::string_view kPerChannel[] = {"weight", "bias", "running_mean", "running_var"};

// Some forms also give two statistics, whose shapes depend on the device of the export.
void SetNormResults(Inference& call) {
  call.Result(call.in(), call.TypeOf("input"));
  if (const auto results = call.node().results; results.size() == 3) {
    for (const TensorType& statistic : results.subspan(1))
      call.Result(statistic.shape, statistic.type);
  }
}

void InferBatchNorm(Inference& call) {
  if (Rank(call.in()) < 2) return call.Fail("the input has no channel axis");
  for (const std::string_view name : kPerChannel) {
    if (call.Has(name) && call.ShapeOf(name) != Shape{call.in()[1]}) {
      return call.Fail("'", name, "' has shape ", ToString(call.ShapeOf(name)), " for ",
                       call.in()[1], " channels");
    }
  }
  SetNormResults(call);
}

bool ReturnsStatistics(const Call& call) {
  const Graph& graph = call.graph();
  return call.node().results.size() > 1 &&
         std::ranges::any_of(graph.users[call.id()], [&graph](NodeId item) {
           const bool is_read = graph.is_output[item] || !graph.users[item].empty();
           return is_read && std::ranges::any_of(graph[item].arguments, [](const Argument& a) {
                    return a.name == "index" && a.value.integer != 0;
                  });
         });
}

void LowerBatchNorm(Lowering& call) {
  const int64_t channels = call.in()[1];
  call.RequireOrRewrite(false, kBatchNorm, "it stands alone");
  call.Require(!call.Bool("training") && call.Has("running_mean") && call.Has("running_var") &&
                   !ReturnsStatistics(call),
               kBatchStatistics, "it computes the batch's statistics");
  const int64_t volume = call.target().FilterVolume(1, 1, channels);
  call.Require(volume <= call.target().max_filter_volume, kFilterVolume, "it is ", volume);
  for (const std::string_view name : kPerChannel) {
    if (call.Has(name)) RequireConstant(call, name);
  }
  if (call.failed()) return;

  const auto values = [&](std::string_view name, double if_absent) {
    return call.Has(name) ? call.ConstantOf(name)->Reals() : std::vector(channels, if_absent);
  };
  std::vector<double> gain = values("weight", 1), shift = values("bias", 0);
  const std::vector<double> mean = values("running_mean", 0), variance = values("running_var", 1);
  for (int64_t c = 0; c < channels; ++c) {
    gain[c] /= std::sqrt(variance[c] + call.Real("eps"));
    shift[c] -= mean[c] * gain[c];
    if (!call.Require(std::isfinite(gain[c] + shift[c]), rules::kNotFinite, "channel ", c,
                      " has an infinity or a NaN"))
      return;
  }
  const Shape& in = call.in();
  const int last = std::max(Rank(in) - 1, 2);
  const Shape image = {in[0], channels, Product(in, 2, last), Product(in, last, Rank(in))};
  ir::Builder& b = call.builder();
  call.Result(b.Add({.kind = ir::OpKind::kDepthwiseConv,
                     .inputs = {b.Reshape(call.In(), image)},
                     .filter = ir::GainFilter(gain, std::move(shift))},
                    image));
  for (size_t i = 1; i < call.node().results.size(); ++i) call.SkipResult();
}

void RequireAffineShape(Inference& call, const Shape& shape) {
  for (const std::string_view name : {"weight", "bias"}) {
    if (call.Has(name) && call.ShapeOf(name) != shape)
      call.Fail("'", name, "' has shape ", ToString(call.ShapeOf(name)), ", not ", ToString(shape));
  }
}

void InferLayerNorm(Inference& call) {
  const Shape last = call.Ints("normalized_shape");
  if (last.empty() || Rank(last) > Rank(call.in()) ||
      !std::equal(last.rbegin(), last.rend(), call.in().rbegin()))
    return call.Fail("its input ", ToString(call.in()), " does not end in ", ToString(last));
  RequireAffineShape(call, last);
  SetNormResults(call);
}

int64_t GroupsOf(const Call& call) {
  if (call.Has("use_input_stats")) return std::max<int64_t>(call.in()[1], 1);
  return call.Int("num_groups") + call.Int("group");
}

void InferGroupNorm(Inference& call) {
  if (Rank(call.in()) < 2 || GroupsOf(call) < 1 || call.in()[1] % GroupsOf(call) != 0)
    return call.Fail("its groups do not fit its input ", ToString(call.in()));
  RequireAffineShape(call, {call.in()[1]});
  SetNormResults(call);
}

// `norm` has all but the gains and the biases.
void LowerNorm(Lowering& call, ir::Norm norm) {
  call.RequireOrRewrite(false, kNorm, "it is one");
  call.Require(!ReturnsStatistics(call), kBatchStatistics, "it returns the mean or the deviation");
  call.Require(norm.Fits(call.in()), kNormSize, "it is over ", norm.CountIn(call.in()));
  call.Require(norm.epsilon >= 0 && std::isfinite(norm.epsilon), rules::kNotFinite, "eps is ",
               norm.epsilon);
  for (const auto& [name, values] : {std::pair("weight", &norm.gains), {"bias", &norm.biases}}) {
    const ir::Constant* constant = call.Has(name) ? RequireConstant(call, name) : nullptr;
    if (constant == nullptr) continue;
    *values = constant->Reals();
    call.Require(std::isfinite(constant->RealRange().magnitude()), rules::kNotFinite, "the ", name,
                 " has an infinity or a NaN");
  }
  if (call.failed()) return;
  call.Result(norm.Build(call.builder(), call.In()));
  for (size_t i = 1; i < call.node().results.size(); ++i) call.SkipResult();
}

template <bool kCentres>
void LowerLayerNorm(Lowering& call) {
  Dims axes = IdentityPermutation(Rank(call.in()));
  axes.erase(axes.begin(), axes.end() - Rank(call.Ints("normalized_shape")));
  LowerNorm(call, {.axes = axes,
                   .centres = kCentres,
                   .epsilon = call.Real("eps", std::numeric_limits<float>::epsilon())});
}

void LowerGroupNorm(Lowering& call) {
  if (call.Has("use_input_stats") && !call.Bool("use_input_stats")) return LowerBatchNorm(call);
  call.Require(!call.Has("running_mean"), kBatchStatistics, "it updates them");
  LowerNorm(call, {.groups = GroupsOf(call), .epsilon = call.Real("eps")});
}

}  // namespace

OperatorList NormalizationOperators() {
  const auto norm = [](std::vector<std::string_view> names, std::string_view signature,
                       void (*infer)(Inference&), void (*lower)(Lowering&)) -> Operator {
    return {.names = std::move(names),
            .quantizer_kind = QuantizerKind::kRescales,
            .signature = signature,
            .infer = infer,
            .lower = lower,
            .rules = {&kNorm, &kNormSize, &kBatchStatistics, &kConstantWeights},
            .computes_first_result_only = true};
  };
  return {
      {.names = {"aten.batch_norm.default", "aten._native_batch_norm_legit_no_training.default"},
       .quantizer_kind = QuantizerKind::kRescales,
       .signature =
           "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
           "running_var, bool training=False, float momentum, float eps, any cudnn_enabled=None",
       .infer = InferBatchNorm,
       .lower = LowerBatchNorm,
       .rules = {&kBatchNorm, &kBatchStatistics, &kConstantWeights, &kFilterVolume},
       .computes_first_result_only = true},
      norm({"aten.layer_norm.default", "aten.native_layer_norm.default"},
           "Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float "
           "eps=1e-05, any cudnn_enable=None",
           InferLayerNorm, LowerLayerNorm<true>),
      norm({"aten.rms_norm.default"},
           "Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None",
           InferLayerNorm, LowerLayerNorm<false>),
      norm({"aten.group_norm.default"},
           "Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
           "any cudnn_enabled=None",
           InferGroupNorm, LowerGroupNorm),
      norm(
          {"aten.native_group_norm.default"},
          "Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float eps",
          InferGroupNorm, LowerGroupNorm),
      norm({"aten.instance_norm.default"},
           "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
           "bool use_input_stats, float momentum, float eps, any cudnn_enabled",
           InferBatchNorm, LowerGroupNorm),
  };
}

}  // namespace nforge::core

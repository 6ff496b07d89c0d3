#include <cmath>
#include <utility>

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
                                   "A batch norm must use its running statistics, and return none.",
                                   "Call model.eval() before exporting."};

constexpr std::string_view kPerChannel[] = {"weight", "bias", "running_mean", "running_var"};

void InferBatchNorm(Inference& call) {
  if (Rank(call.in()) < 2) return call.Fail("the input has no channel axis");
  for (const std::string_view name : kPerChannel) {
    if (call.Has(name) && call.ShapeOf(name) != Shape{call.in()[1]}) {
      return call.Fail("'", name, "' has shape ", ToString(call.ShapeOf(name)), " for ",
                       call.in()[1], " channels");
    }
  }
  call.Result(call.in(), call.TypeOf("input"));
  // The shapes of the two statistics depend on the device that the model was exported on.
  if (const auto results = call.node().results; results.size() == 3) {
    for (const TensorType& statistic : results.subspan(1))
      call.Result(statistic.shape, statistic.type);
  }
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
               kBatchStatistics, "it computes the batch's");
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

}  // namespace

OperatorList NormalizationOperators() {
  return {
      {.names = {"aten.batch_norm.default", "aten._native_batch_norm_legit_no_training.default"},
       .quantizer_kind = QuantizerKind::kRescales,
       .signature =
           "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
           "running_var, bool training=False, float momentum, float eps, any cudnn_enabled=None",
       .infer = InferBatchNorm,
       .lower = LowerBatchNorm,
       .rules = {&kBatchNorm, &kBatchStatistics, &kConstantWeights, &kFilterVolume},
       .computes_first_result_only = true}};
}

}  // namespace nforge::core

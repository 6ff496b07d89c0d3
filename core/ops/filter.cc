#include "core/ops/filter.h"

#include <cmath>

#include "core/base/cost_limit.h"
#include "core/base/text.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

bool HasProductScale(const ir::Constant& bias, ir::Quant input, const ir::Constant& weights) {
  if (bias.type() != DataType::kInt32 || bias.quantization() == nullptr) return false;
  const std::vector<float>& bias_scales = bias.quantization()->scales;
  const std::vector<float>& weight_scales = weights.quantization()->scales;
  for (size_t i = 0; i < std::max(bias_scales.size(), weight_scales.size()); ++i) {
    const double product =
        static_cast<double>(input.scale) * weight_scales[i % weight_scales.size()];
    if (std::abs(bias_scales[i % bias_scales.size()] / product - 1) > 1e-3) return false;
  }
  return true;
}

const ir::Constant* RoundWeights(Lowering& call, const ir::Constant& weights, int output_axis) {
  call.RequireOrRewrite(false, kFloatWeights, "the weights are ", Name(weights.type()));
  RoundedWeights none;
  RoundedWeights& known = call.rounded_weights() != nullptr ? *call.rounded_weights() : none;
  const std::pair key(weights.ViewKey(), output_axis);
  if (const auto found = known.find(key); found != known.end())
    return call.failed() ? nullptr : found->second.second.get();
  call.Require(
      std::ranges::all_of(weights.Compact().Reals(), [](double v) { return std::isfinite(v); }),
      rules::kNotFinite, "the weights have an infinity or a NaN");
  if (call.failed()) return nullptr;
  const auto rounded =
      std::make_shared<const ir::Constant>(weights.QuantizedPerChannel(output_axis).AsRounded());
  known.try_emplace(key, weights, rounded);
  ir::Program& program = call.builder().program();
  return program.constant(program.AddConstant(rounded));
}

}  // namespace

const ir::Constant* RequireConstant(Lowering& call, std::string_view name) {
  const ir::Constant* constant = call.ConstantOf(name);
  if (constant == nullptr) {
    call.Require(false, kConstantWeights, "'", name, "' is ",
                 Quoted(call.graph()[call.Get(name).node()].name),
                 ", which is not known at compile time");
  }
  return constant;
}

const ir::Constant* CheckWeights(Lowering& call, std::string_view name, int output_axis) {
  const ir::Constant* weights = RequireConstant(call, name);
  if (weights == nullptr || call.in_float()) return weights;
  if (IsFloat(weights->type())) return RoundWeights(call, *weights, output_axis);
  const ir::ChannelQuant* quant = weights->quantization();
  if (!call.Require(weights->type() == DataType::kInt8 && quant != nullptr, kWeightQuantization,
                    "the weights are ", Name(weights->type()))) {
    return nullptr;
  }
  const auto offset = std::ranges::find_if(quant->zero_points, [](int32_t z) { return z != 0; });
  bool ok = true;
  if (offset != quant->zero_points.end())
    ok = call.Require(false, kWeightQuantization, "a zero point is ", *offset);
  const int axis = weights->channel_axis();
  ok &= call.Require(axis < 0 || axis == output_axis, kWeightQuantization,
                     "the scales run along axis ", axis, ", and the output channels along axis ",
                     output_axis);
  return ok ? weights : nullptr;
}

std::vector<double> CheckBias(Lowering& call, std::string_view name, ir::TensorId input,
                              const ir::Constant* weights, int64_t channels) {
  const ir::Constant* bias = call.Has(name) ? RequireConstant(call, name) : nullptr;
  // Without constant weights, nothing bounds the number of channels.
  if (weights == nullptr) return {};
  CostLimit::Keep(channels, sizeof(double));
  if (bias == nullptr) return std::vector<double>(channels);
  const std::optional<ir::Quant> input_quant = call.builder().program().tensors[input].quant;
  if (input_quant && !HasProductScale(*bias, *input_quant, *weights)) {
    call.RequireOrRewrite(false, kBiasScale, "the bias is ", Name(bias->type()),
                          bias->quantization() != nullptr ? " with another scale" : "");
  }
  std::vector<double> values = bias->Reals();
  values.resize(channels, values[0]);
  call.Require(std::ranges::all_of(values, [](double v) { return std::isfinite(v); }),
               rules::kNotFinite, "the bias has an infinity or a NaN");
  return values;
}

}  // namespace nforge::core

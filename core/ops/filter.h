#ifndef NFORGE_CORE_OPS_FILTER_H_
#define NFORGE_CORE_OPS_FILTER_H_

#include <optional>
#include <string_view>

#include "core/ops/lowering.h"

namespace nforge::core {

// The weights and biases of convolutions and linear layers.

inline constexpr Rule kConstantWeights = {
    "constant_weights", "Weights and bias must be constants.",
    "Make them parameters or buffers of the model, and not results of its inputs."};

inline constexpr Rule kWeightQuantization = {
    "weight_quantization",
    "Weights must be quantized to 8 bits symmetrically, per tensor or per output channel.",
    "Configure the quantizer for symmetric int8 weights, with the output channels as the axis."};

inline constexpr Rule kFloatWeights = {
    .code = "float_weights",
    .sentence = "Weights must be quantized in the graph.",
    .advice = "Have your quantizer quantize this layer, at each of its uses.",
    .rewrite = "They are rounded to 8 bits for each output channel, and listed in the manifest.",
    .level = RewriteLevel::kAll,
    .advises_quantizer = true};

inline constexpr Rule kFilterVolume = {
    .code = "filter_volume",
    .sentence = "Kernel height x width x channels (rounded up to {figure}) must be at most {}.",
    .advice = "Use a smaller kernel, or split the channels over several convolutions.",
    .limit = &Target::max_filter_volume,
    .figure = &Target::macs_per_pipe};

inline constexpr Rule kBiasScale = {
    .code = "bias_scale",
    .sentence = "The bias must be int32 with the scale input x weight.",
    .advice = "Have the quantizer derive the bias's parameters from the input and the weights.",
    .rewrite = "The bias is rounded again to that scale."};

// Null, and a violation, if the named operand is not known at compile time.
const ir::Constant* RequireConstant(Lowering& call, std::string_view name);

// Checks the named weights, whose output channels are on `output_axis`. Null if they break a rule.
const ir::Constant* CheckWeights(Lowering& call, std::string_view name, int output_axis);

// Checks the named bias, which may be absent, and returns a real value for each channel.
std::vector<double> CheckBias(Lowering& call, std::string_view name, ir::TensorId input,
                              const ir::Constant* weights, int64_t channels);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_FILTER_H_

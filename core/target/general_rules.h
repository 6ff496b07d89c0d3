#ifndef NFORGE_CORE_TARGET_GENERAL_RULES_H_
#define NFORGE_CORE_TARGET_GENERAL_RULES_H_

#include "core/graph/aten_names.h"
#include "core/target/rule.h"

namespace nforge::core::rules {

// The rules that are not about one operator.

inline constexpr Rule kCpuTarget = {.code = "cpu_target",
                                    .sentence = "The target must have an NPU.",
                                    .advice = "Choose another --target.",
                                    .is_self_evident = true};

inline constexpr Rule kKeptByRequest = {
    .code = "kept_by_request",
    .sentence = "The options must not keep the node on the CPU.",
    .advice = "Remove the pattern from --keep-node or --keep-op.",
    .is_self_evident = true};

inline constexpr Rule kKeptInFloat = {
    .code = "kept_in_float",
    .sentence = "The quantizer must not have left the operator in float on purpose.",
    .advice =
        "If --keep-float names it, remove it there. If --min-snr chose it, ask for less. In a "
        "model "
        "that came quantized, quantize its weights as those of the other layers are.",
    .is_self_evident = true};

inline constexpr Rule kUnsupportedOperator = {
    .code = "unsupported_operator",
    .sentence = "The NPU must have an equivalent of the operator.",
    .advice = "Replace it with operators from docs/operators.md.",
    .is_self_evident = true};

inline constexpr Rule kCarried = {
    .code = "carried_operator",
    .sentence = "The compiler must know the operator in this form.",
    .advice = "It stays in the model as it came, and NXP's converter may still take it.",
    .is_self_evident = true};

inline constexpr Rule kFloatInput = {
    .code = "float_input",
    .sentence = "Every input must come from a quantized tensor.",
    .advice = "Have your quantizer quantize this operator's inputs.",
    .is_self_evident = true,
    .advises_quantizer = true};

inline constexpr Rule kFloatOutput = {
    .code = "float_output",
    .sentence = "The result must be quantized before it leaves the model.",
    .advice = "Have your quantizer quantize this operator's result.",
    .is_self_evident = true,
    .advises_quantizer = true};

inline constexpr Rule kFloatNeighbour = {
    .code = "float_neighbour",
    .sentence =
        "Operators that pass float tensors to each other run in one place, because only 8-bit "
        "tensors enter and leave the NPU.",
    .advice = "Fix that node, and this one can follow it to the NPU.",
    .is_self_evident = true};

inline constexpr Rule kActivationType = {
    "activation_type", "Activations must be quantized to int8 or uint8, per tensor.",
    "Configure the quantizer for 8-bit per-tensor activations."};

inline constexpr Rule kNotRealValued = {
    "not_real_valued", "The operator must work on dequantized values, not on integers or booleans.",
    "Compute in float and let the quantizer place quantize and dequantize around it."};

inline constexpr Rule kConstantsOnly = {
    "constants_only",
    "An operator that the compiler cannot fold must depend on the model's inputs.",
    "Compute the value once and store it in the model as a buffer."};

inline constexpr Rule kEmptyTensor = {"empty_tensor", "Tensors must not be empty.",
                                      "Remove the operator, or fix its bounds."};

inline constexpr Rule kRank = {"rank", "Tensors must have at most {} axes.",
                               "Merge axes with a reshape.", &Target::max_rank};

inline constexpr Rule kTensorSize = {"tensor_size", "Tensors must have at most {} elements.",
                                     "Work on smaller pieces.", &Target::max_elements};

inline constexpr Rule kNotFinite = {
    "not_finite", "Constants must be finite, and bounds and fill values must be numbers.",
    "Replace infinities by values within the tensor's range, and look for the source of any NaN."};

inline constexpr Rule kBiasRange = {
    .code = "bias_range",
    .sentence =
        "The bias plus the largest sum of products must fit in int32, at the scale input x weight.",
    .advice = "Give the weights of near-zero channels a larger minimum scale.",
    .rewrite = "A channel whose weights are negligible beside its bias gets a coarser scale.",
    .level = RewriteLevel::kAll};

inline constexpr Rule kScaleRatio = {
    "scale_ratio",
    "The output's scale must not be so far below the inputs' that the integer kernel overflows or "
    "loses the bias.",
    "Calibrate on inputs for which this operator's result is not constant."};

inline constexpr Rule kMatmulZeroPoint = {
    .code = "matmul_zero_point",
    .sentence = "Both operands of a product of two activations must have zero point 0.",
    .advice = "Quantize both operands symmetrically.",
    .rewrite =
        "An operand is rounded again. One that is far from symmetric, such as a probability, is "
        "instead split into two halves, which loses nothing and is done at `exact` too.",
    .level = RewriteLevel::kAll};

inline constexpr Rule kDivisorSign = {
    "divisor_sign", "The range of a tensor that is divided by must have no negative values.",
    "Quantize the divisor from 0 upward, or clamp it."};

inline constexpr Rule kRequantization = {
    .code = "requantization",
    .sentence =
        "The graph must have the quantization that the NPU's operator needs: the input's for "
        "what moves, selects or averages values, and a fixed one for sigmoid, tanh and softmax.",
    .advice = "Share or fix the parameters in the quantizer.",
    .rewrite = "A depthwise convolution changes the parameters.",
    .advises_quantizer = true};

inline constexpr Rule kFloatChain = {
    .code = "float_chain",
    .sentence =
        "Between a dequantize and a quantize there must be one operator, besides views, "
        "permutations and activations.",
    .advice = "Have your quantizer quantize each of these operators.",
    .rewrite = "The whole stretch is compiled, as long as no tensor inside needs new rounding.",
    .advises_quantizer = true};

inline constexpr Rule kFloatStretch = {
    .code = "float_stretch",
    .sentence = "Every tensor that arithmetic reads must be quantized in the graph.",
    .advice = "Have your quantizer quantize each of these operators.",
    .rewrite =
        "The tensor gets a range derived from its neighbours, and is listed in the manifest.",
    .level = RewriteLevel::kAll,
    .advises_quantizer = true};

inline constexpr Rule kDerivedNoise = {
    .code = "derived_noise",
    .sentence =
        "Rounding that the compiler adds must be small beside the rounding that the graph already "
        "has.",
    .advice =
        "Have your quantizer quantize this operator, so that its range comes from calibration. "
        "Or compile the float model with --calibration, which also calibrates the tensors inside "
        "norms, attention and recurrent layers.",
    .advises_quantizer = true};

inline constexpr Rule kSwingingFunction = {
    "swinging_function",
    "A function may turn at most twice over the range of its input. One that swings more is steep "
    "throughout, so it takes many straight pieces, and multiplies each rounding before it.",
    "Narrow the input's range, as to one period of a sine."};

inline constexpr Rule kDimOrder = {
    "dim_order",
    "A tensor that enters or leaves the NPU must be contiguous, or channels-last with rank 4.",
    "Call .contiguous() on the tensor."};

inline constexpr Rule kSpansCpuNode = {
    "spans_cpu_node",
    "Operators that must share a partition cannot have a CPU operator on a path between them.",
    "Quantize the tensor that bypasses the CPU operator."};

inline constexpr Rule kNoOpPartition = {
    "no_op_partition",
    "A partition must have an operator that does work, because NXP's converter removes the others "
    "and fails if none is left.",
    "Nothing is lost: on its own this costs little on the CPU. --allow-no-op-partitions delegates "
    "it anyway."};

inline constexpr Rule kLoneSoftmax = {
    "lone_softmax",
    "A softmax past the NPU's limits is cut into pieces only to keep a partition whole, because "
    "the pieces copy its tensor twice.",
    "Split the tensor, and apply softmax to each piece. --allow-no-op-partitions delegates it "
    "anyway."};

inline constexpr Rule kConverterFailed = {
    "converter_failed", "NXP's converter must turn the operator into microcode.",
    "Change the layer, or try another version of the converter. --keep-node with its name spares "
    "the search for it, and lets the result be cached."};

inline constexpr Rule kKnownDefect = {
    .code = "converter_defect",
    .sentence = "The layer must not have a form that NXP's converter is known to get wrong.",
    .advice = "Use a smaller kernel, or split the channels over several convolutions.",
    .is_self_evident = true};

inline constexpr Rule kOldFlow = {
    .code = "old_flow",
    .sentence =
        "With a converter that runs NXP's old flow, the layer must need no transpose that this "
        "flow gets wrong.",
    .advice = "Use SDK 3.1.2 or later, or the Python environment of 3.1.0 or 3.1.1.",
    .is_self_evident = true};

inline constexpr const Rule* kGeneralRules[] = {
    &kCpuTarget,       &kKeptByRequest,  &kKeptInFloat,    &kUnsupportedOperator,
    &kFloatInput,      &kFloatOutput,    &kFloatNeighbour, &kActivationType,
    &kNotRealValued,   &kConstantsOnly,  &kEmptyTensor,    &kRank,
    &kTensorSize,      &kNotFinite,      &kBiasRange,      &kScaleRatio,
    &kMatmulZeroPoint, &kRequantization, &kFloatChain,     &kFloatStretch,
    &kDerivedNoise,    &kDimOrder,       &kSpansCpuNode,   &kNoOpPartition,
    &kConverterFailed, &kCarried,        &kDivisorSign,    &kSwingingFunction,
    &kLoneSoftmax,     &kKnownDefect,    &kOldFlow,
};

}  // namespace nforge::core::rules

#endif  // NFORGE_CORE_TARGET_GENERAL_RULES_H_

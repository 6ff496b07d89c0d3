#ifndef NFORGE_CORE_QUANTIZER_REWRITES_REWRITES_H_
#define NFORGE_CORE_QUANTIZER_REWRITES_REWRITES_H_

#include "core/quantizer/statistics/moments.h"
#include "core/target/target.h"

namespace nforge::core::quantizer {

// Each of these leaves what the float model computes on the samples as it is. They are listed in
// the order in which they run.

// A .tflite's images are channels-last, so each of its layers lies between two transposes. This
// moves the pointwise operators there to the layers' side, where the transposes then cancel.
void SinkTransposes(FloatModel& model);

// Folds batch norms, biases, scales and other constants for each channel into the layer before
// them, if nothing else reads that layer.
void FoldConstantsIntoLayers(FloatModel& model);

// A mean and a deviation between an input and its first convolution go into that one's weights.
// Before a convolution that pads, the mean stays an operator.
void FoldInputScaling(FloatModel& model);

// Leaves each norm without gains and biases. The linear layers that read it take those, and
// otherwise a depthwise convolution does.
void SplitNorms(FloatModel& model);

// Gives the operator to a hard-swish that is spelled out, which is then rounded once.
void JoinHardSwishes(FloatModel& model);

// Takes each channel's mean off an attention's keys and values. The scores then have a narrower
// range, and what rounding takes from the probabilities no longer takes from that mean. It updates
// the statistics.
void CentreAttention(FloatModel& model, const Factors& factors, ChannelStatistics& statistics);

// Divides channels by factors, so that each gets its share of a tensor's 256 steps.
void Equalize(FloatModel& model, std::span<const Chain> chains, const Factors& factors,
              const ChannelStatistics& statistics);

// The NPU's softmax gives 256ths, which is coarse where attention is spread over many keys. There,
// the values are weighed by larger numbers in the same proportions, and divided by their sum
// afterwards.
void RefineAttention(FloatModel& model, const ChannelStatistics& statistics);

// Spells each norm with the NPU's operators, so that the tensors inside it are calibrated.
void SpellNorms(FloatModel& model, const ChannelStatistics& statistics);

// Spells the operators that the chip lacks with those that it has.
void SpellForChip(FloatModel& model, const Target& target);

// The part of an activation that x is multiplied with. x holds the real input over `divisors`, for
// each index of `axis`.
TensorId SpellGate(FloatModel& model, ir::Builder& b, Gate gate, TensorId x, int axis,
                   std::vector<double> divisors);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_REWRITES_REWRITES_H_

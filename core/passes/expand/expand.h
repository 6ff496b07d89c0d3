#ifndef NFORGE_CORE_PASSES_EXPAND_EXPAND_H_
#define NFORGE_CORE_PASSES_EXPAND_EXPAND_H_

#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// These passes replace an operator by forms that the converter and LiteRT are known to get right.

// Spells out a clamp whose bounds have no operator of their own, as MAXIMUM and MINIMUM.
void ExpandClamps(ir::Program& program);
void ExpandClamp(ir::Program& program, const ir::Op& clamp);

// The rest run after layouts are applied.

// Chooses how many ramps each kFunction takes: enough to give the function's own result, rounded,
// while that takes little memory, and otherwise enough to be within a step. It comes before tiling,
// so that the size of a strip changes no result.
void CountRamps(ir::Program& model);
// Builds each kFunction from two convolutions.
void ExpandFunctions(ir::Program& model, const ScratchGoal& goal);

// A concatenation of more tensors than TFLite Micro takes, as several.
void JoinInGroups(ir::Program& model, const ir::Op& op);

// Replaces kRequantize, and a leaky ReLU that is one, by a depthwise convolution. QUANTIZE is not
// known to be accepted, and the converter removes additions of 0 and multiplications by 1.
void ExpandRequantization(ir::Program& model, const Target& target);

// NXP's backend never sends the operators that these two replace, and a wrong conversion would go
// unnoticed. A fully connected operator with a scale for each channel becomes a 1 x 1 convolution,
// unless it is too deep for one.
void ConvolveFullyConnected(ir::Program& model, const Target& target);
// A depthwise convolution with several outputs for each of several channels gets copies of them.
void RemoveDepthMultipliers(ir::Program& model);

// Replaces the PRELU, MAXIMUM and MINIMUM that the target's converter is known to get wrong, by
// operators that give the same bits.
void AvoidDefects(ir::Program& model, const Target& target);

// XNNPACK, which LiteRT uses by default, refuses a filter that rescales its sums by 256 or more.
// Every sum but 0 then saturates the result, as it does with a factor just below.
void LimitRescaling(ir::Program& model);

// Replaces what TFLite Micro has no kernel for: a concatenation of more than ten tensors, the
// clamps to [0, 1] and [-1, 1], EXP and LOG.
void FitMicroKernels(ir::Program& model);

// LiteRT's memory planner lets reshapes and some arithmetic share buffers along a chain, and counts
// the readers of its two ends only. So it can overwrite a tensor in the middle that is still
// needed. An identity slice breaks the chain, and costs nothing on the NPU, since the converter
// removes it.
void GuardSharedBuffers(ir::Program& model);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_EXPAND_EXPAND_H_

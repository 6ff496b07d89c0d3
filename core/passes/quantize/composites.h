#ifndef NFORGE_CORE_PASSES_QUANTIZE_COMPOSITES_H_
#define NFORGE_CORE_PASSES_QUANTIZE_COMPOSITES_H_

#include "core/passes/quantize/composer.h"
#include "core/target/rule.h"

namespace nforge::core {

// Operators that are built from several of the NPU's, once their operands and their results have
// parameters. Nothing inside them is calibrated, so each range there holds for any input.

// Builds the composites, each softmax that is too large for one operator, and each matrix product
// whose operands have zero points.
void BuildComposites(ir::Program& program, const Target& target, RewriteLevel level);

// Whether building the operator will round a tensor that the graph does not have.
bool RoundsInside(const ir::Program& program, const ir::Op& op, RewriteLevel level);

// For the noise guard: the variance that this adds to the result, and the factor by which the
// variance of an operand's error reaches it.
double NoiseInside(const ir::Program& program, const ir::Op& op);
double GainOfComposite(const ir::Program& program, const ir::Op& op, size_t operand);

// The parts, in build_norm.cc and build_attention.cc.
ir::TensorId BuildNorm(Composer& composer, const ir::Op& op);
// The largest normalized value that can change the result.
double LargestNormalized(const ir::Program& program, const ir::Op& op);
ir::TensorId BuildSoftmax(Composer& composer, const Target& target, ir::TensorId x, int axis);
ir::TensorId BuildMaskedSoftmax(Composer& composer, const Target& target, const ir::Op& op);
// An operand with a zero point up to this is rounded again. One beyond it is split in two.
inline constexpr int32_t kMostRoundedZeroPoint = 64;
ir::TensorId BuildProduct(Composer& composer, ir::TensorId a, ir::TensorId b, ir::Quant quant);
ir::TensorId BuildAttention(Composer& composer, const Target& target, const ir::Op& op);
// The parameters of the scores that a softmax reads, for kMaskedSoftmax and kAttention.
ir::Quant ScoreQuant(const ir::Program& program, const ir::Op& op);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_COMPOSITES_H_

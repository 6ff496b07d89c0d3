#ifndef NFORGE_CORE_OPTIMIZE_PASSES_H_
#define NFORGE_CORE_OPTIMIZE_PASSES_H_

#include "core/ir/program.h"

namespace nforge {

// Passes over a partition's quantized program, before layouts are assigned. None changes a result.

// Each reshape reads the start of its chain, so that only the two ends constrain the layout.
void MergeReshapes(ir::Program& program);

// Folds clamps into the operator before them, and drops those that quantization already does.
void FuseActivations(ir::Program& program);

// Replaces a pad of zeros before a convolution by SAME padding, where that is the same.
void FusePadding(ir::Program& program);

// Lets a fully connected operator read the tensor before a flatten, so that its weights can be put
// in whatever order that tensor has.
void AbsorbFlattening(ir::Program& program);

// Spells out the operators that LiteRT has no single one for: a clamp with unusual bounds, and
// requantization.
void ExpandPseudoOperators(ir::Program& program);

}  // namespace nforge

#endif  // NFORGE_CORE_OPTIMIZE_PASSES_H_

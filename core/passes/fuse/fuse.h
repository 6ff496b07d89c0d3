#ifndef NFORGE_CORE_PASSES_FUSE_FUSE_H_
#define NFORGE_CORE_PASSES_FUSE_FUSE_H_

#include "core/ir/program.h"

namespace nforge::core {

// These passes join operators of a partition's quantized program. None changes a result.

// Each reshape reads the start of its chain, so that only the two ends constrain the layout.
void MergeReshapes(ir::Program& program);

// Folds clamps into the operator before them, and drops those that quantization already does.
void FuseActivations(ir::Program& program);

// Replaces a pad of zeros before a convolution by SAME padding, where that is the same.
void FusePadding(ir::Program& program);

// Lets a fully connected operator read the tensor before a flatten, so that its weights can be put
// in whatever order that tensor has.
void AbsorbFlattening(ir::Program& program);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_FUSE_FUSE_H_

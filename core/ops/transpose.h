#ifndef NFORGE_CORE_OPS_TRANSPOSE_H_
#define NFORGE_CORE_OPS_TRANSPOSE_H_

#include "core/ops/call.h"

namespace nforge {

// What a call of permute, transpose or t does.
Permutation PermutationOf(const Call& call);

}  // namespace nforge

#endif  // NFORGE_CORE_OPS_TRANSPOSE_H_

#ifndef NFORGE_CORE_OPS_TRANSPOSE_H_
#define NFORGE_CORE_OPS_TRANSPOSE_H_

#include "core/ops/call.h"

namespace nforge::core {

// What a call of permute, transpose or t does.
Permutation PermutationOf(const Call& call);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_TRANSPOSE_H_

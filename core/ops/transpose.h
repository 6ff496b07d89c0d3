#ifndef NFORGE_CORE_OPS_TRANSPOSE_H_
#define NFORGE_CORE_OPS_TRANSPOSE_H_

#include "core/ops/call.h"

namespace nforge::core {

// Whether it is a call of permute, transpose or t.
bool IsTransposition(const Call& call);
// What such a call does.
Permutation PermutationOf(const Call& call);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_TRANSPOSE_H_

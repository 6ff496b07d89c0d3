#ifndef NFORGE_CORE_OPS_GATHER_H_
#define NFORGE_CORE_OPS_GATHER_H_

#include "core/ops/lowering.h"

namespace nforge::core {

inline constexpr Rule kManyRuns = {
    "index_runs", "Indices must form at most 4,096 runs of neighbours, since each run is a slice.",
    "Pick along one axis at a time, or use a slice with a step."};

// The elements at `indices` of an axis, which are in range. It is x if that breaks kManyRuns.
ir::TensorId Gather(Lowering& call, ir::TensorId x, int axis, const Dims& indices);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_GATHER_H_

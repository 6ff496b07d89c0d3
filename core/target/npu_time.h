#ifndef NFORGE_CORE_TARGET_NPU_TIME_H_
#define NFORGE_CORE_TARGET_NPU_TIME_H_

#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// The NPU's time, by a fit to NXP's published times. docs/memory.md has its method and its error.

// For a layer with so many results and MACs, idle multipliers included.
double LayerCycles(const Target& target, int64_t results, int64_t macs);

// For an operator of a laid-out program. 0 for a chip whose speed is not known.
double EstimateSeconds(const Target& target, const ir::Program& model, const ir::Op& op);

}  // namespace nforge::core

#endif  // NFORGE_CORE_TARGET_NPU_TIME_H_

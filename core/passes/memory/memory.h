#ifndef NFORGE_CORE_PASSES_MEMORY_MEMORY_H_
#define NFORGE_CORE_PASSES_MEMORY_MEMORY_H_

#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// All of these take a laid-out program.

// For each operator, the bytes of the activations that are alive while it runs. The largest figure
// estimates the converter's scratch memory: a reshape or an identity slice shares its input's
// bytes, and so does a pad that the converter fuses into the convolutions and pools after it.
// `counts_views` counts those too, as TFLite Micro does.
std::vector<int64_t> LiveBytes(const ir::Program& model, const Target& target,
                               bool counts_views = false);

// What TFLite Micro's planner takes for the program, with the gaps that it leaves.
int64_t ArenaBytes(const ir::Program& model);

// Puts the operators into another order if that lowers one of those two peaks, and raises neither.
void OrderOperators(ir::Program& model, const Target& target);

// Runs the operators that are over the goal in strips, with the least added work. The results keep
// their bits. False, and the program stays as it is, if nothing meets the goal.
bool TileOperators(ir::Program& model, const Target& target, const ScratchGoal& goal);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_MEMORY_MEMORY_H_

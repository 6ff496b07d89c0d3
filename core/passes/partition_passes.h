#ifndef NFORGE_CORE_PASSES_PARTITION_PASSES_H_
#define NFORGE_CORE_PASSES_PARTITION_PASSES_H_

#include <span>

#include "core/passes/pipeline/pipeline.h"

namespace nforge::core {

// The passes that take a partition's quantized program to the one that is written, in order.
std::span<const Pass> PartitionPasses();

inline constexpr std::string_view kTilingPass = "tile_operators";

// For a program that is about to be tiled: what to aim at, so that it meets the goal once it is
// finished. Where nothing does, the aim that gives the least scratch. No aim if it fits as it is.
// It takes many searches, and gives up once the pipeline is told to stop.
absl::StatusOr<ScratchGoal> ChooseAim(const ir::Program& program, const Target& target,
                                      ScratchGoal goal, Pipeline& pipeline);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_PASSES_H_

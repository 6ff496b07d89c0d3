#ifndef NFORGE_CORE_PASSES_PARTITION_STAGES_H_
#define NFORGE_CORE_PASSES_PARTITION_STAGES_H_

#include <cstdint>
#include <vector>

#include "core/base/adjacency.h"

namespace nforge::core {

enum class UnitKind : uint8_t {
  kCpu,
  // On the NPU, but no partition can consist of these alone.
  kIdle,
  kWorking,
};

inline constexpr int kOnCpu = -1;

// Gives each NPU unit of an acyclic graph a stage, such that the units of one stage can run as one
// partition. Every edge, a pair of user and operand, leads to a lower unit. The number of stages is
// the least possible: the most times that any path returns to the NPU. Each unit gets the earliest
// stage that it can have, or the latest. An idle unit that can join no working one gets kOnCpu.
std::vector<int> AssignStages(const std::vector<UnitKind>& units, const Adjacency::Edges& edges,
                              bool latest);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_STAGES_H_

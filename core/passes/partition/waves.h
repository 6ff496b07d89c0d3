#ifndef NFORGE_CORE_PASSES_PARTITION_WAVES_H_
#define NFORGE_CORE_PASSES_PARTITION_WAVES_H_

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

// Gives each NPU unit of an acyclic graph a wave: a number, such that the units of one wave can run
// as one partition. A model that goes NPU, CPU, NPU needs two waves, and there are never more than
// its worst path forces. Every edge, a pair of user and operand, leads to a lower unit. Each unit
// gets the earliest wave that it can have, or the latest. An idle unit that can join no working one
// gets kOnCpu.
std::vector<int> AssignWaves(const std::vector<UnitKind>& units, const Adjacency::Edges& edges,
                             bool latest);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PARTITION_WAVES_H_

#ifndef CORE_PASSES_PARTITION_PASSES_H_
#define CORE_PASSES_PARTITION_PASSES_H_

#include <span>

#include "core/passes/pipeline/pipeline.h"

namespace nforge::core {

// The passes that take a partition's quantized program to the one that is written, in order.
std::span<const Pass> PartitionPasses();

}  // namespace nforge::core

#endif  // CORE_PASSES_PARTITION_PASSES_H_

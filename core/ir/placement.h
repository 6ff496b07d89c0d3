#ifndef NFORGE_CORE_IR_PLACEMENT_H_
#define NFORGE_CORE_IR_PLACEMENT_H_

#include <cstdint>
#include <vector>

#include "core/ir/liveness.h"

namespace nforge::core::ir {

// Offsets at which no two blocks that are needed at once overlap.
std::vector<int64_t> PlaceBlocks(const std::vector<Lifetime>& blocks);
int64_t Extent(const std::vector<Lifetime>& blocks, const std::vector<int64_t>& offsets);

// The memory that they take if each, from the largest on, gets the lowest gap. For thousands of
// blocks it is only near that.
int64_t ExtentOfLargestFirst(const std::vector<Lifetime>& blocks);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_PLACEMENT_H_

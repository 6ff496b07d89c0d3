#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_PTE_MEMORY_PLAN_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_PTE_MEMORY_PLAN_H_

#include <cstdint>
#include <vector>

#include "core/backend/executorch/pte/program.h"
#include "core/ir/liveness.h"

namespace nforge::core::pte {

using Block = ir::Lifetime;

// Offsets at which no two blocks that are needed at once overlap.
std::vector<int64_t> PlaceBlocks(const std::vector<Block>& blocks);

// The memory that they take if each, from the largest on, gets the lowest gap. For thousands of
// blocks it is only near that.
int64_t ExtentOfLargestFirst(const std::vector<Block>& blocks);

// Sets the offset of every planned storage, and the program's planned bytes.
void PlanMemory(Program& program);

}  // namespace nforge::core::pte

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_PTE_MEMORY_PLAN_H_

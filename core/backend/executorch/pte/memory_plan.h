#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_PTE_MEMORY_PLAN_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_PTE_MEMORY_PLAN_H_

#include "core/backend/executorch/pte/program.h"

namespace nforge::core::pte {

// Sets the offset of every planned storage, and the program's planned bytes.
void PlanMemory(Program& program);

}  // namespace nforge::core::pte

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_PTE_MEMORY_PLAN_H_

#ifndef NFORGE_CORE_IR_VERIFY_H_
#define NFORGE_CORE_IR_VERIFY_H_

#include "absl/status/status.h"
#include "core/ir/program.h"

namespace nforge::core::ir {

// Checks all that the program's phase promises: order, operands, parameters and frames, and every
// operator's shape, recomputed from its operands. A failure is INTERNAL.
absl::Status Verify(const Program& program);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_VERIFY_H_

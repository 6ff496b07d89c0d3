#ifndef NFORGE_CORE_IR_PRINT_H_
#define NFORGE_CORE_IR_PRINT_H_

#include <string>

#include "core/ir/program.h"

namespace nforge::core::ir {

// One line for each operator, for tests and debugging:
//   %2 = conv(%0) [1, 8, 4, 4] q(0.5, -3)
std::string ToString(const Program& program);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_PRINT_H_

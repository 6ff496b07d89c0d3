#ifndef NFORGE_CORE_IR_SHAPE_RULES_H_
#define NFORGE_CORE_IR_SHAPE_RULES_H_

#include "core/ir/program.h"

namespace nforge::core::ir {

// Whether an operator's attributes are valid, and give its output's shape from its operands'. It
// has the right number of those, and a filter if it needs one.
bool ShapesFit(const Program& program, const Op& op);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_SHAPE_RULES_H_

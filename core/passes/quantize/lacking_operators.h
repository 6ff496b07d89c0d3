#ifndef NFORGE_CORE_PASSES_QUANTIZE_LACKING_OPERATORS_H_
#define NFORGE_CORE_PASSES_QUANTIZE_LACKING_OPERATORS_H_

#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// The same operator of one tensor, to be built from straight pieces.
ir::Op AsFunction(ir::Op op);

// Replaces the functions, means and maxima that a smaller chip has no operator for, also those
// inside norms and attention. Each keeps its parameters.
void SpellLackingOperators(ir::Program& program, const Target& target);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_LACKING_OPERATORS_H_

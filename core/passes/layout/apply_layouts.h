#ifndef NFORGE_CORE_PASSES_LAYOUT_APPLY_LAYOUTS_H_
#define NFORGE_CORE_PASSES_LAYOUT_APPLY_LAYOUTS_H_

#include <vector>

#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// Rewrites a program in the shapes that the model has: each operator in its frame, constants laid
// out to match, and a transpose wherever a tensor is read in another layout than it was written
// in. Filters become constant operands, in LiteRT's order. Every port gets a tensor of its own.
void ApplyLayouts(ir::Program& program, const Target& target);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LAYOUT_APPLY_LAYOUTS_H_

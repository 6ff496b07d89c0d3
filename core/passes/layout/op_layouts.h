#ifndef NFORGE_CORE_PASSES_LAYOUT_OP_LAYOUTS_H_
#define NFORGE_CORE_PASSES_LAYOUT_OP_LAYOUTS_H_

#include <optional>

#include "core/ir/program.h"

namespace nforge::core {

// An operator's frame is the layout in which it reads its operands. These functions say which
// frames an operator can have, and in which layout each leaves the result.

// The frame of an operator that has no choice.
std::optional<Permutation> FixedFrame(const ir::Program& program, const ir::Op& op);

// The possible frame that is nearest to reading an operand, or to giving the result, in `layout`.
Permutation FrameForInput(const ir::Program& program, const ir::Op& op, const Permutation& layout);
Permutation FrameForOutput(const ir::Program& program, const ir::Op& op, const Permutation& layout);

// A transpose moves nothing: its result is the same bytes in another layout.
Permutation OutputLayout(const ir::Program& program, const ir::Op& op, const Permutation& frame);

// The layout in which the model has a port.
Permutation PortLayout(const ir::Program& program, const ir::Port& port);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LAYOUT_OP_LAYOUTS_H_

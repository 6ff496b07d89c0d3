#ifndef NFORGE_CORE_PASSES_LAYOUT_CHOOSE_LAYOUTS_H_
#define NFORGE_CORE_PASSES_LAYOUT_CHOOSE_LAYOUTS_H_

#include <vector>

#include "core/ir/program.h"

namespace nforge::core {

// Chooses a frame for each operator, so that few elements are transposed. A tensor costs its size
// for each distinct layout in which it is read, other than the one in which it is written.
//
// The exact problem is a multiway cut. Instead, layouts flood from the operators and ports that
// have no choice, over the largest tensors first, so that they meet at small ones. That is optimal
// for a chain. Each region of flexible operators keeps the best of a few flooding orders, and
// single operators then change their frame while that helps.
//
// With `runtime_converts`, a contiguous rank-4 port may become channels-last; the ports' flags are
// updated.
void ChooseLayouts(ir::Program& program, bool runtime_converts);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LAYOUT_CHOOSE_LAYOUTS_H_

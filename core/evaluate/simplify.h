#ifndef NFORGE_CORE_EVALUATE_SIMPLIFY_H_
#define NFORGE_CORE_EVALUATE_SIMPLIFY_H_

#include <vector>

#include "core/ir/quant.h"
#include "core/litert/document.h"

namespace nforge::core::evaluate {

// Removes the float clamps that their operand's kernel can apply as it writes, unless that operand
// is `observed`. Returns the bounds that each remaining operator must apply.
std::vector<ir::Interval> FuseClamps(litert::Document::Subgraph& graph,
                                     const std::vector<bool>& observed);

// The NPU computes a function as a convolution of one channel into many, and another back into one.
// In 8 bits that pair has only 256 results, so it becomes a table of them.
void TabulateFunctions(litert::Document::Subgraph& graph, const std::vector<bool>& observed);

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_SIMPLIFY_H_

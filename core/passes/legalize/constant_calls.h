#ifndef NFORGE_CORE_PASSES_LEGALIZE_CONSTANT_CALLS_H_
#define NFORGE_CORE_PASSES_LEGALIZE_CONSTANT_CALLS_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "core/graph/graph.h"
#include "core/ir/constant.h"

namespace nforge::core {

// The value of a call on constants that an operator's lowering does not fold: what position
// encodings and masks are made of, such as ranges, comparisons, integer arithmetic and outer
// products. Nothing for any other call, or one whose arguments do not fit.
std::optional<ir::Constant> EvaluateConstantCall(
    const Graph& graph, NodeId id, absl::FunctionRef<const ir::Constant*(NodeId)> value_of);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LEGALIZE_CONSTANT_CALLS_H_

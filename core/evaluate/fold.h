#ifndef NFORGE_CORE_EVALUATE_FOLD_H_
#define NFORGE_CORE_EVALUATE_FOLD_H_

#include <cstdint>
#include <vector>

#include "core/ir/constant.h"
#include "core/litert/document.h"

namespace nforge::core::evaluate {

// These throw Refusal for operands that do not fit, and charge what they make to the CostLimit.

// The result of one of LiteRT's operators on the stored values of constants.
ir::Constant Compute(litert::Builtin code, const std::vector<ir::Constant>& operands,
                     DataType result, litert::Document::OptionsTable options = {});

enum class Folding : uint8_t {
  // What is computed from SHAPE operators, and the widening of float16 weights.
  kSizes,
  kAllConstants,
};

// Gives each tensor the shape that it has at run time, for inputs of the declared shapes. The
// shapes in a file may be stale, because LiteRT works them out again. Operators on constants are
// replaced by their results. Returns, for each tensor, whether its shape depends on the data.
std::vector<bool> ResolveShapes(litert::Document::Subgraph& graph, Folding folding);

// Whether an operator may do more than compute its results from its operands.
bool HasEffects(const litert::Document::Subgraph& graph, const litert::Document::Operator& op);

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_FOLD_H_

#ifndef NFORGE_CORE_BUILTINS_RECURRENT_LAYERS_H_
#define NFORGE_CORE_BUILTINS_RECURRENT_LAYERS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/graph.h"
#include "core/ir/builder.h"

namespace nforge::core::builtins {

// Spells PyTorch's RNN, GRU or LSTM step by step, or one of their cells, and returns its results.
// Nothing for any other call. It throws Refusal.
std::vector<ir::TensorId> UnrollRecurrent(const Node& call, ir::Builder& builder,
                                          absl::FunctionRef<ir::TensorId(NodeId)> tensor_of);

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_RECURRENT_LAYERS_H_

#ifndef NFORGE_CORE_FRONTEND_TORCH_ALIASES_H_
#define NFORGE_CORE_FRONTEND_TORCH_ALIASES_H_

#include <vector>

#include "core/graph/graph.h"

namespace nforge::core {

// Which nodes share memory in PyTorch. The graph need not be verified.
struct Aliases {
  explicit Aliases(const Graph& graph);

  // The operand whose memory a view or an in-place call has, or kNoNode.
  std::vector<NodeId> parent;
  // The node that owns the memory.
  std::vector<NodeId> root;
};

// An integer argument of an unverified call.
int64_t IntArgument(const Node& call, std::string_view name, int64_t if_absent = 0);

// Such an argument as an axis, which is within the rank whatever the call says.
int AxisArgument(const Node& call, std::string_view name, int rank);

// What a call of permute, transpose, t or numpy_T does. Empty for any other call.
Permutation AxisOrderOf(const Node& call);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TORCH_ALIASES_H_

#ifndef NFORGE_CORE_PASSES_LEGALIZE_NODE_CHECKS_H_
#define NFORGE_CORE_PASSES_LEGALIZE_NODE_CHECKS_H_

#include <vector>

#include "core/builtins/folded_constants.h"
#include "core/ops/verified_graph.h"
#include "core/target/rule.h"

namespace nforge::core {

// Checks the rules that hold for every call in a cluster, whatever its operator. Returns whether
// the operator's own `lower` can make sense of the call, which it may even if a rule is broken.
bool CheckNode(const VerifiedGraph& graph, const FoldedConstants& constants, const Target& target,
               NodeId id, std::vector<Violation>& violations);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LEGALIZE_NODE_CHECKS_H_

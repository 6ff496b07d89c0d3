#ifndef NFORGE_CORE_BUILTINS_BLOCKERS_H_
#define NFORGE_CORE_BUILTINS_BLOCKERS_H_

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/builtins/folded_constants.h"
#include "core/builtins/subgraph_builder.h"

namespace nforge::core::builtins {

// The end of an error: up to ten nodes, each with what is wrong with it, and the flags that cut the
// model at the tensors `before` them.
std::string ListBlockers(std::span<const std::string> blockers,
                         std::span<const std::string> before);

// The same for all calls that the runtime has no kernel for. Empty if there are none.
std::string DescribeBlockers(const VerifiedGraph& graph, const FoldedConstants& constants,
                             const std::vector<bool>& runs, Runtime runtime);

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_BLOCKERS_H_

#ifndef NFORGE_CORE_BUILTINS_TIDY_SUBGRAPH_H_
#define NFORGE_CORE_BUILTINS_TIDY_SUBGRAPH_H_

#include <vector>

#include "core/litert/document.h"

namespace nforge::core::builtins {

// An operator is unused if no output and no kept operator depends on it.
void RemoveUnusedOperators(litert::Document::Subgraph& graph, const std::vector<bool>& is_kept);
// TFLite Micro refuses a tensor that nothing uses. Returns each tensor's new index, or -1.
std::vector<int> RemoveUnusedTensors(litert::Document::Subgraph& graph);

// For each operator, the inputs that LiteRT would overwrite although they are still needed under
// another name. GuardSharedBuffers has the reason, and does the same inside one partition.
std::vector<std::vector<int>> FindEndangeredInputs(const litert::Document::Subgraph& graph);

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_TIDY_SUBGRAPH_H_

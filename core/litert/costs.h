#ifndef NFORGE_CORE_LITERT_COSTS_H_
#define NFORGE_CORE_LITERT_COSTS_H_

#include <vector>

#include "core/litert/document.h"

namespace nforge::core::litert {

// The subgraphs that an operator calls. They need not exist.
std::vector<int> CalledSubgraphs(const Document::Operator& op);

// The multiply-accumulates of an operator's convolutions and matrix products, without those of the
// subgraphs that it calls.
int64_t MacsOf(const Document::Subgraph& graph, const Document::Operator& op);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_COSTS_H_

#ifndef NFORGE_CORE_FRONTEND_LITERT_EDIT_DOCUMENT_H_
#define NFORGE_CORE_FRONTEND_LITERT_EDIT_DOCUMENT_H_

#include "core/litert/document.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::litert {

// Cuts a model's first subgraph, and changes its ports. Its signatures go. It throws Refusal.
void ChangeEdges(Document& document, const neutron::v1::CompileOptions& options);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_FRONTEND_LITERT_EDIT_DOCUMENT_H_
